"""The two models, with their parameters named and ordered as statsmodels has them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.base.model import LikelihoodModel
from statsmodels.discrete.discrete_model import MNLogit
from statsmodels.miscmodels.ordinal_model import OrderedModel

from cvkit.kit import Array, Estimate, collecting
from cvkit_multinomial.classifier import Classifier
from cvkit_multinomial.cumulative import Cumulative
from cvkit_multinomial.latent import Latent
from cvkit_multinomial.likelihood import Likelihood
from cvkit_multinomial.softmax import Softmax


@dataclass(frozen=True, eq=False)
class Multinomial(Classifier):
    """Each class's log odds against the first."""

    def likelihood(self, X: Array, y: Array, count: int) -> Softmax:
        return Softmax(X, y, None, count)

    def parameter_names(self, columns: Sequence[str]) -> list[str]:
        return [f"{label}: {column}" for label in self.classes[1:] for column in columns]

    def report(self, coefficients: Array, others: Array) -> Array:
        return coefficients.reshape(len(coefficients), -1)

    def parameters(self, estimate: Estimate) -> Array:
        """NaN for the odds of a class, or against a class, that the rows lack."""
        seen = estimate.state.seen
        table = np.full((len(self.classes) - 1, len(estimate.coefficients)), np.nan)
        if seen[0] == 0:
            table[seen[1:] - 1] = estimate.coefficients.T
        return table.ravel()

    def native(self, X: pd.DataFrame, y: pd.Series, estimate: Estimate) -> Any:
        model = MNLogit(_labelled(y, self.classes), X)
        return model.fit(estimate.coefficients.T.ravel(), disp=0)


@dataclass(frozen=True, eq=False)
class Ordered(Classifier):
    """A cumulative link model. Its design starts with an intercept: minus the first threshold.

    Attributes:
        optimiser: The user's arguments to ``OrderedModel.fit``.
    """

    latent: Latent
    optimiser: Mapping[str, Any]

    @property
    def concave(self) -> bool:
        return self.latent.log_concave

    def fresh_start(self, likelihood: Likelihood, constant: Array) -> Array:
        """Where there may be several maxima, statsmodels' own fit chooses among them."""
        if self.concave:
            return super().fresh_start(likelihood, constant)
        X = likelihood.X
        slopes = np.arange(X.shape[1]) != abs(constant * np.linalg.norm(X, axis=0)).argmax()
        exog = X[:, slopes] if slopes.any() else None
        with collecting(), np.errstate(all="ignore"):
            model = OrderedModel(
                likelihood.y, exog, likelihood.offset, self.latent.native, hasconst=False
            )
            # The base class's fit is the same search, without the costly standard errors.
            found = LikelihoodModel.fit(
                model, model.start_params, disp=0, skip_hessian=True, **self.optimiser
            ).params
        thresholds = model.transform_threshold_params(found)[1:-1]
        coefficients = -thresholds[0] * constant
        coefficients[slopes] += found[: slopes.sum()]
        return np.concatenate([coefficients, thresholds[1:] - thresholds[0]])

    def likelihood(self, X: Array, y: Array, count: int) -> Cumulative:
        return Cumulative(X, y, self.cases.get("offset"), count, self.latent)

    def check_design(self, X: Array, constant: Array) -> None:
        if abs(X @ constant - 1).max() > 1e-4:
            raise ValueError(
                "A selection step removed the intercept, which in an ordered model stands for "
                "the first threshold. Keep 'Intercept' among the columns, and '0 +' out of the "
                "formula."
            )

    def parameter_names(self, columns: Sequence[str]) -> list[str]:
        return [*columns[1:], *(f"{below}/{above}" for below, above in pairwise(self.classes))]

    def report(self, coefficients: Array, others: Array) -> Array:
        """The slopes, the first threshold, and the logs of the gaps between thresholds."""
        with np.errstate(all="ignore"):
            gaps = np.log(np.diff(others, prepend=0))
        return np.hstack([coefficients[:, 0, 1:], -coefficients[:, 0, :1], gaps])

    def _among_seen(self, estimate: Estimate) -> Array:
        return self.report(estimate.coefficients.T[None], estimate.others[None])[0]

    def parameters(self, estimate: Estimate) -> Array:
        """The thresholds are NaN if the rows lack a class."""
        if len(estimate.state.seen) == len(self.classes):
            return self._among_seen(estimate)
        return np.append(estimate.coefficients[1:], np.full(len(self.classes) - 1, np.nan))

    def native(self, X: pd.DataFrame, y: pd.Series, estimate: Estimate) -> Any:
        slopes = X.iloc[:, 1:] if X.shape[1] > 1 else None
        offset, distribution = self.cases.get("offset"), self.latent.native
        model = OrderedModel(_labelled(y, self.classes), slopes, offset, distribution)
        return model.fit(self._among_seen(estimate), method="bfgs", disp=0)


def _labelled(y: pd.Series, classes: tuple[Any, ...]) -> pd.Series:
    labels = pd.Categorical.from_codes(y, list(classes), ordered=True).remove_unused_categories()
    return pd.Series(labels, y.index, name=y.name)
