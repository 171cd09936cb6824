"""Negative binomial, generalized Poisson, zero-inflated and beta models."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from cvkit import ModelInfo
from cvkit.builtin.statsmodels import densities
from cvkit.builtin.statsmodels.glm import GeneralizedLinear, total_offset
from cvkit.builtin.statsmodels.surface import FLAT, Surface
from cvkit.kit import (
    Array,
    Basis,
    Effects,
    Estimate,
    Estimator,
    Family,
    Kind,
    MatrixModel,
    Optimum,
    StatsmodelsFit,
    at_quantiles,
)


class LikelihoodState(NamedTuple):
    information: Array  # per row
    regular: bool  # whether the peak is so clear that a fit to most of these rows may start at it


@dataclass(frozen=True, eq=False)
class Likelihood(Estimator):
    """Maximum likelihood. ``Estimate.others`` holds the further predictors' parameters.

    Attributes:
        names: Of those parameters.
        leading: How many of them, the last ones, statsmodels lists before the coefficients.
        build: Makes the statsmodels model.
    """

    density: densities.Density
    names: tuple[str, ...]
    leading: int
    build: Callable[..., Any]

    kinds, penalised = ("mean", "log_density", "quantile"), False

    @property
    def measures(self) -> dict[str, str]:
        return {"log_density": "density" if self.predicts_probability else "probability"}

    @property
    def predicts_probability(self) -> bool:
        return isinstance(self.density, densities.Beta)

    def fit(self, basis: Basis, start: Estimate | None) -> Estimate:
        surface, rank = Surface(self.density, self.cases, basis.matrix), basis.rank
        with np.errstate(all="ignore"):
            warm = None if start is None else self._packed(start)
            state = None if start is None else start.state
            if warm is not None and state and state.regular and len(state.information) == len(warm):
                near = surface.from_nearby(warm, state.information * len(self.y))
                if near is not None:
                    return Estimate(near[:rank], self.density.reported(near[rank:]))
            best, first, one_peak = self._search(surface, warm, trusted=state is None)
            found = best.parameters
            regular = one_peak and best.converged and not surface.touches_limit(found)
            regular = regular and not self.density.heavy_tailed
            state = LikelihoodState(
                best.information / len(self.y), regular and surface.is_well_determined(best)
            )
            diverging = _diverging(basis.matrix, best, (found - first)[:rank])
        return Estimate(
            found[:rank], self.density.reported(found[rank:]), state, best.converged, diverging
        )

    def _search(
        self, surface: Surface, warm: Array | None, trusted: bool
    ) -> tuple[Optimum, Array, bool]:
        """The best of a warm and a fresh search, its start, and whether both found one peak."""
        searches, fresh = [], self._fresh_start(surface)
        usable = warm is not None and np.isfinite(surface.log_likelihood(warm))
        if warm is not None and usable and not surface.touches_limit(warm):
            searches.append((surface.newton(warm), warm))
            # A fit that failed may lie so far out that differences show no slope there.
            reached = surface.log_likelihood(searches[0][0].parameters)
            sound = searches[0][0].converged and reached >= surface.log_likelihood(fresh)
            if trusted and sound and not self.density.several_peaks:
                return *searches[0], True
        searches.insert(0, (surface.newton(fresh), fresh))
        peaks = np.array([surface.log_likelihood(each.parameters) for each, _ in searches])
        one_peak = bool(np.ptp(peaks) < 1e-6)
        converged = np.array([each.converged for each, _ in searches])
        if self.density.heavy_tailed and converged.any():  # its likelihood is unbounded at an edge
            peaks[~converged] = -np.inf
        return *searches[0 if one_peak else np.nan_to_num(peaks, nan=-np.inf).argmax()], one_peak

    def _packed(self, estimate: Estimate) -> Array:
        return np.concatenate([estimate.coefficients, self.density.reported(estimate.others, True)])

    def _fresh_start(self, surface: Surface) -> Array:
        guesses = zip(surface.designs[1:], self.density.guesses(self.y), strict=True)
        others = [np.linalg.lstsq(Z, np.full(len(Z), guess))[0] for Z, guess in guesses]
        glm = GeneralizedLinear(self.cases, Family.of(self.density.glm))
        return np.concatenate([glm.fresh_start(surface.designs[0]), *others])

    def predict(self, X: Array, estimate: Estimate, kind: Kind, effects: Effects) -> Array:
        with np.errstate(divide="ignore", invalid="ignore"):
            etas = Surface(self.density, self.cases, X).etas(self._packed(estimate))
        if kind == "mean":
            return self.density.mean(*etas)
        if np.isnan(self.cases.get("exog_precision", 0)).any():
            raise _needed("exog_precision")
        if kind != "log_density":
            return at_quantiles(kind, lambda q: self.density.quantile(np.full(len(X), q), *etas))
        return self.density.log(self.y, *etas) + self.density.constant(self.y)

    def parameter_names(self, columns: Sequence[str]) -> list[str]:
        trailing = len(self.names) - self.leading
        return [*self.names[trailing:], *columns, *self.names[:trailing]]

    def parameters(self, estimate: Estimate) -> Array:
        return np.roll(super().parameters(estimate), self.leading)

    def for_new(self, frame: pd.DataFrame, **given: Any) -> Self:
        designs = {}
        for part in self.cases.keys() & set(self.density.parts):
            if part in given:
                designs[part] = np.asarray(given.pop(part), dtype=float).reshape(len(frame), -1)
            elif part == "exog_precision":  # the mean does without it
                designs[part] = np.full((len(frame), self.cases[part].shape[1]), np.nan)
            else:
                raise _needed(part)
        new = super().for_new(frame, **given)
        return replace(new, cases={**new.cases, **designs})

    def without_predictors(self) -> Self:
        cases = {
            name: values for name, values in self.cases.items() if name not in self.density.parts
        }
        return replace(
            self,
            cases=cases,
            names=tuple(f"constant {k}" for k in range(len(self.density.parts))),
            leading=0,
        )

    def native(self, X: pd.DataFrame, y: pd.Series, estimate: Estimate) -> Any:
        extras = {name: values for name, values in self.cases.items() if name != "y"}
        return self.build(y, X, **extras).fit(self.parameters(estimate), disp=0)


def _needed(design: str) -> ValueError:
    return ValueError(
        f"The model has an {design}, which new rows need too. Call predict(rows, {design}=...); "
        "from a function of the training rows, return a predictor."
    )


def _diverging(X: Array, optimum: Optimum, travelled: Array) -> Array | None:
    """The direction in which the mean's coefficients run off, if they do."""
    if (X @ travelled).min(initial=0) < -FLAT:  # too flat there for a step to show it
        return np.where(abs(travelled) > abs(travelled).max() / 10, travelled, 0)
    step = optimum.step[: X.shape[1]]
    return step if optimum.converged and abs(X @ step).max() > 0.01 else None


def _recipe(model: Any) -> tuple[densities.Density, dict[str, Any]]:
    """The density, and the settings that rebuild the model."""
    match type(model).__name__:
        case "Poisson":
            return densities.Density(), {}
        case "NegativeBinomial":
            method = model.loglike_method
            own = (
                densities.Geometric()
                if method == "geometric"
                else densities.NegativeBinomial(int(method[-1]))
            )
            return own, {"loglike_method": method}
        case "NegativeBinomialP":
            return densities.NegativeBinomial(model.parameterization), {"p": model.parameterization}
        case "GeneralizedPoisson":
            power = model.parameterization
            return densities.GeneralizedPoisson(power), {"p": power + 1}
        case "BetaModel":
            links = {"link": model.link, "link_precision": model.link_precision}
            return densities.Beta(*links.values()), links
    main, settings = _recipe(model.model_main)
    return densities.ZeroInflated(main, model.inflation == "probit"), settings | {
        "inflation": model.inflation
    }


def describe(result: Any, data: pd.DataFrame | None) -> ModelInfo:
    model, params = result.model, np.asarray(result.params, dtype=float)
    density, settings = _recipe(model)
    leading, width = getattr(model, "k_inflate", 0), model.exog.shape[1]
    names, params = np.roll(model.exog_names, -leading).tolist(), np.roll(params, -leading)
    fit = StatsmodelsFit.of(result, data, names=names[:width])
    cases = {"y": fit.y} | ({} if type(model).__name__ == "BetaModel" else total_offset(model))
    for part in filter(None, density.parts):
        design = np.asarray(getattr(model, part), dtype=float)
        if (design != 1).any():
            cases[part] = design
    estimator = Likelihood(
        cases, density, tuple(names[width:]), leading, partial(model.__class__, **settings)
    )

    def settle(template: MatrixModel) -> MatrixModel:
        if type(model).__name__ == "BetaModel":
            fit.note_stored_terms(names[width:])
        return template

    return fit.describe(estimator, Estimate(params[:width], params[width:]), settle=settle)
