"""The estimates of a mixed model, with the attributes that statsmodels users expect."""

from functools import cached_property
from types import SimpleNamespace
from typing import Any, Protocol

import numpy as np
import pandas as pd
from scipy import special

from cvkit.kit import Array, Effects, Estimate, Kind
from cvkit_mixed.tables import Summary, table_text, wald_table


class DescribedEstimator(Protocol):
    """What `Inference` needs from the estimator that made a fit."""

    @property
    def title(self) -> str: ...

    @property
    def method(self) -> str: ...

    @property
    def success(self) -> Any: ...

    def predict(self, X: Array, estimate: Estimate, kind: Kind, effects: Effects) -> Array: ...


class Inference:
    """The estimates of a mixed model. What concerns random effects is a dict by grouping factor.

    Attributes:
        params: The fixed effects, which are also ``fe_params``.
        scale: The residual variance, or the dispersion; 1 for a family that has neither.
        llf: The log-likelihood, restricted under REML; None for a method that has none.
        nobs: The number of rows used.
        converged: Whether the optimiser reached a minimum.
        singular: Whether a variance is zero or a correlation perfect.
        method: The way of estimating.
        model: Has ``formula``, ``endog``, ``exog``, ``endog_names`` and ``exog_names``.
    """

    def __init__(
        self, estimator: DescribedEstimator, X: pd.DataFrame, y: pd.Series, estimate: Estimate
    ) -> None:
        self._estimator, self._estimate, self._index = estimator, estimate, X.index
        self._problem, self._factors, self._inflation = estimate.state
        self.params = self.fe_params = pd.Series(estimate.coefficients, X.columns, copy=True)
        self.scale, self.llf = estimate.state.scale, self._problem.full.log_likelihood
        self.nobs, self.converged, self.method = len(X), estimate.converged, estimator.method
        self.singular = any(each.singular for each in self._factors)
        self.model = SimpleNamespace(
            formula=None,
            endog=y.to_numpy(),
            exog=X.to_numpy(),
            endog_names=y.name,
            exog_names=list(X.columns),
        )

    @cached_property
    def _covariance(self) -> Any:
        return self._problem.covariance()

    def cov_params(self, conditional: bool = False) -> pd.DataFrame:
        """The fixed effects' covariance.

        For the Laplace approximation it allows for the estimated variances, unless
        ``conditional``. For other methods it always holds them fixed.
        """
        inner = self._problem.full.covariance if conditional else self._covariance
        outer, names = self._problem.to_design, self.params.index
        return pd.DataFrame(outer @ inner @ outer.T, names, names)

    @property
    def bse(self) -> pd.Series:
        """The fixed effects' standard errors."""
        return pd.Series(np.sqrt(np.diag(self.cov_params())), self.params.index)

    bse_fe = bse

    @property
    def tvalues(self) -> pd.Series:
        """Wald statistics."""
        return self.params / self.bse

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided, from the normal distribution."""
        return 2 * special.ndtr(-abs(self.tvalues))

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Wald intervals for the fixed effects."""
        return wald_table(self.params, self.bse, alpha).iloc[:, -2:].set_axis([0, 1], axis=1)

    @property
    def inflation_params(self) -> pd.Series:
        """The coefficients of the logit of an extra zero; empty if the model has none."""
        if self._inflation is None:
            return pd.Series(dtype=float)
        standardised = self._problem.inflation_coefficients(self._problem.full.fits)[0]
        return pd.Series(
            self._inflation.transform @ standardised, list(self._inflation.columns.names)
        )

    @property
    def inflation_bse(self) -> pd.Series:
        """Their standard errors."""
        if self._inflation is None:
            return pd.Series(dtype=float)
        outer, inner = self._inflation.transform, self._problem.inflation_covariance()
        return pd.Series(np.sqrt(np.diag(outer @ inner @ outer.T)), self.inflation_params.index)

    @property
    def cov_re(self) -> dict[str, pd.DataFrame]:
        """The covariance of a level's random effects."""
        return {
            each.factor.name: pd.DataFrame(each.root @ each.root.T, *[each.factor.names] * 2)
            for each in self._factors
        }

    @property
    def random_sd(self) -> dict[str, pd.Series]:
        """Their standard deviations."""
        return {name: pd.Series(np.diag(c) ** 0.5, c.index) for name, c in self.cov_re.items()}

    @property
    def random_correlation(self) -> dict[str, pd.DataFrame]:
        """Their correlations; NaN for an effect that does not vary."""
        sd = self.random_sd
        return {name: c / np.outer(sd[name], sd[name]) for name, c in self.cov_re.items()}

    @property
    def residual_sd(self) -> float:
        """The square root of `scale`."""
        return self.scale**0.5

    @property
    def random_effects(self) -> dict[str, pd.DataFrame]:
        """The conditional modes: a row for each level, and a column for each effect."""
        return {
            factor.name: pd.DataFrame(
                effects[place[place >= 0]], factor.labels[place[:-1] >= 0], factor.names
            )
            for factor, _, place, effects, *_ in self._factors
        }

    @property
    def df_modelwc(self) -> int:
        """The number of estimated parameters, variances included."""
        problem = self._problem
        return (
            problem.X.shape[1]
            + problem.n_variance_parameters
            + problem.n_nuisance
            + problem.has_scale
        )

    @property
    def df_resid(self) -> int:
        """The rows less the rank of the fixed effects."""
        return self.nobs - self._problem.X.shape[1]

    @property
    def aic(self) -> float | None:
        """From `llf`. Under REML it compares only models with the same fixed effects."""
        return None if self.llf is None else 2 * (self.df_modelwc - self.llf)

    @property
    def bic(self) -> float | None:
        """Like `aic`, with the logarithm of the number of rows for a penalty."""
        return None if self.llf is None else np.log(self.nobs) * self.df_modelwc - 2 * self.llf

    @property
    def fittedvalues(self) -> pd.Series:
        """The mean of each row, given the estimated random effects."""
        mean = self._estimator.predict(self.model.exog, self._estimate, "mean", Effects())
        return pd.Series(mean, self._index)

    @property
    def resid(self) -> pd.Series:
        """The response less `fittedvalues`."""
        return self.model.endog - self.fittedvalues

    def __getattr__(self, name: str) -> float:
        """The figures that a method adds, such as ``iterations``."""
        if name.startswith("_") or name not in self._problem.full.details:
            raise AttributeError(f"This fit has no attribute {name!r}")
        return self._problem.full.details[name]

    def summary(self, alpha: float = 0.05) -> Summary:
        """The model, its variance components and its fixed effects."""
        groups = [f"{len(each.effects):,} levels of {each.factor.name}" for each in self._factors]
        lines = [
            self._estimator.title,
            self.model.formula,
            f"{self.nobs:,} rows, " + ", ".join(groups),
        ]
        if self._estimator.success is not None:
            lines.append(f"Modelling the probability of {self._estimator.success!r}")
        if self.llf is not None:
            kind = "Restricted log-likelihood" if self.method == "REML" else "Log-likelihood"
            lines.append(f"{kind} {self.llf:.2f}, AIC {self.aic:.2f}, BIC {self.bic:.2f}")
        if details := self._problem.full.details:
            lines.append(", ".join(f"{name} = {value:.4g}" for name, value in details.items()))
        fixed = wald_table(self.params, self.bse, alpha)
        lines += ["", "Random effects", table_text(self._components())]
        lines += ["", "Fixed effects", table_text(fixed) if len(fixed) else "none"]
        if self._inflation is not None:
            inflation = wald_table(self.inflation_params, self.inflation_bse, alpha)
            lines += ["", "Zero inflation (logit)", table_text(inflation)]
        lines += [f"\n{text}" for text in self._problem.full.remarks]
        remarks = [
            (self.singular, "The fit is singular: a variance is zero or a correlation is perfect."),
            (not self.converged, "The fit did not converge. Try fewer random effects."),
            (self._estimate.diverging is not None, "Some coefficients have no finite estimate."),
            (
                self._problem.X.shape[1] < len(fixed),
                "Some columns are aliased; coefficients have least norm.",
            ),
        ]
        lines += [f"\n{text}" for applies, text in remarks if applies]
        return Summary("\n".join(lines))

    def _components(self) -> pd.DataFrame:
        rows, correlations = {}, self.random_correlation
        for group, deviations in self.random_sd.items():
            for place, (name, deviation) in enumerate(deviations.items()):
                earlier = correlations[group].iloc[place, :place].fillna(0)
                listed = " ".join(f"{value:.3f}" for value in earlier) if earlier.any() else ""
                rows[group, name] = {"SD": deviation, "correlations": listed}
        if self._problem.has_scale:
            rows["Residual", ""] = {"SD": self.residual_sd, "correlations": ""}
        table = pd.DataFrame(list(rows.values()), pd.MultiIndex.from_tuples(rows))
        return table if table["correlations"].any() else table[["SD"]]
