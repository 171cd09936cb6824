"""A plugin on the matrix toolkit, for a fit that keeps no data."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import patsy

import cvkit
from cvkit import kit
from cvkit_tutorial.expectiles import ExpectileFit, fit_arrays


@dataclass(frozen=True, eq=False)
class Expectile(kit.Estimator):
    level: float

    penalised = False

    def fit(self, basis: kit.Basis, start: kit.Estimate | None) -> kit.Estimate:
        return kit.Estimate(fit_arrays(basis.matrix, self.y, self.level))

    def predict(
        self, X: np.ndarray, estimate: kit.Estimate, kind: kit.Kind, effects: kit.Effects
    ) -> np.ndarray:
        return X @ estimate.coefficients

    def resolution(self, estimate: kit.Estimate) -> float:
        return 1e-6 * abs(self.y).max()  # far above the library's own tolerance


def specification(fit: ExpectileFit, data: pd.DataFrame) -> kit.Specification:
    """Code the rows as the library did. Those that survive are the ones that it used."""
    numbered = data.reset_index(drop=True)
    y, X = patsy.build_design_matrices(fit.codings, numbered, return_type="dataframe")
    sample = kit.Sample.of(data, rows=X.index.to_numpy())
    predictors = kit.Predictors.from_spec(X.design_info, sample, X.to_numpy(), list(X.columns))
    estimator = Expectile({"y": y.to_numpy()[:, 0]}, fit.level)
    return kit.Specification(predictors, estimator, fit.formula, response=y.columns[0])


class ExpectilePlugin(cvkit.MatrixPlugin):
    @cvkit.hookimpl
    def cvkit_describe(self, model: object, data: pd.DataFrame | None) -> cvkit.ModelInfo | None:
        if not isinstance(model, ExpectileFit):
            return None
        if data is None:
            raise ValueError(
                "An expectile fit keeps no data. Pass the frame that it was fitted to, as in "
                "cvkit.cv(fit, data)."
            )
        template = kit.MatrixModel(specification(model, data), kit.Estimate(model.coefficients))
        # On rows from elsewhere, the fit's own predict method is to be used.
        info = template.describe("expectile regression", standalone=None, on_rows=None)

        def prepare() -> cvkit.ModelInfo:
            template.reconcile(stopped_short=lambda: None)  # refuses a frame that is not the fit's
            return info

        return replace(info, prepare=prepare)


plugin = ExpectilePlugin()
