"""The fitted model that users hold."""

from typing import Any

import cloudpickle
import pandas as pd

from cvkit.kit import Effects, NewGroups
from cvkit_mixed.inference import Inference
from cvkit_mixed.model import MixedModel


class MixedResults(Inference):
    """What `lmm` and `glmm` return. Pass it to `cvkit.cv`.

    Attributes:
        template: The model, which cross-validation fits again to other rows.
    """

    def __init__(self, template: MixedModel) -> None:
        self.template, fit, estimator = template, template.full, template.mixed
        sample, specification = template.predictors.sample, template.specification
        index = sample.source.index if sample.rows is None else sample.source.index[sample.rows]
        X = pd.DataFrame(fit.X, index, list(template.predictors.names), copy=False)
        y = pd.Series(estimator.y, index, name=specification.response)
        super().__init__(estimator, X, y, fit.estimate)
        self.formula = self.model.formula = specification.formula

    def predict(
        self,
        data: Any = None,
        *,
        random_effects: bool = True,
        new_groups: NewGroups = "average",
        which: str = "mean",
        offset: Any = None,
        exposure: Any = None,
    ) -> pd.Series:
        """Predict rows of raw data.

        Args:
            data: A frame; by default the rows of the fit.
            random_effects: Whether to use the estimated effects of groups that the fit saw.
            new_groups: What stands in for an effect that is not used: the ``"average"`` over
                its distribution, or ``"zero"``.
            which: ``"mean"``, or ``"linear"`` for the linear predictor.
            offset: That of the new rows, unless it is in the column that the fit used.
            exposure: Likewise.
        """
        options: dict[str, Any] = {
            "random_effects": random_effects,
            "new_groups": new_groups,
            "which": which,
        }
        if data is not None:
            return self.template.full.predict(data, offset=offset, exposure=exposure, **options)
        if offset is not None or exposure is not None:
            raise ValueError("offset= and exposure= belong to new rows. Pass data= with them.")
        estimator = self.template.mixed.for_request(None, **options)
        values = estimator.predict(self.model.exog, self._estimate, "mean", Effects())
        return pd.Series(values, self._index)

    def __reduce__(self) -> tuple[Any, ...]:
        # A formula holds compiled code, modules and the user's functions, which pickle refuses.
        return _revive, (type(self), cloudpickle.dumps(self.template))

    def __repr__(self) -> str:
        return f"<{self._estimator.title}: {self.formula}>"


def _revive(kind: type[MixedResults], template: bytes) -> MixedResults:
    return kind(cloudpickle.loads(template))
