"""Negative binomial, generalized Poisson, zero-inflated and beta models."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from cvkit import ModelInfo
from cvkit.builtin.statsmodels import densities
from cvkit.builtin.statsmodels.families import Family
from cvkit.builtin.statsmodels.glm import GeneralizedLinear, total_offset
from cvkit.kit import (
    Array,
    Basis,
    Effects,
    Estimate,
    Estimator,
    Kind,
    Optimum,
    StatsmodelsFit,
    gram,
    made_positive,
    maximise,
    solve_symmetric,
    solve_together,
)

_FLAT = 12  # past this, a logit or a log variance is at its limit, where no start can move it


class Surface:
    """The log-likelihood of some rows. Derivatives are differences in each linear predictor."""

    def __init__(self, estimator: "Likelihood", X: Array) -> None:
        self._density, self._cases = estimator.density, estimator.cases
        # A constant predictor has a design of one row, which broadcasts.
        self.designs = [
            X,
            *(self._cases.get(str(part), np.ones((1, 1))) for part in self._density.parts),
        ]
        ends = np.cumsum([design.shape[1] for design in self.designs])
        self.places = [
            slice(end - design.shape[1], end)
            for design, end in zip(self.designs, ends, strict=True)
        ]

    def etas(self, theta: Array) -> list[Array]:
        etas = [
            design @ theta[place] for design, place in zip(self.designs, self.places, strict=True)
        ]
        etas[0] += self._cases.get("offset", 0)
        return etas

    def height(self, theta: Array) -> float:
        return float(self._density.log(self._cases["y"], *self.etas(theta)).sum())

    def _differences(self, theta: Array) -> tuple[Callable[..., Array], list[float]]:
        y, etas = self._cases["y"], self.etas(theta)
        steps = self._density.steps(y)

        def moved(sign: int, *which: int) -> Array:
            return self._density.log(
                y, *(e + sign * steps[k] if k in which else e for k, e in enumerate(etas))
            )

        return moved, steps

    def _totals(self, slopes: Sequence[Array]) -> Array:
        pairs = zip(slopes, self.designs, strict=True)
        return np.concatenate([s @ Z if len(Z) > 1 else s.sum() * Z[0] for s, Z in pairs])

    def score(self, theta: Array) -> Array:
        moved, steps = self._differences(theta)
        return self._totals([(moved(1, k) - moved(-1, k)) / (2 * h) for k, h in enumerate(steps)])

    def derivatives(self, theta: Array, free: Array | None = None) -> tuple[Array, Array]:
        moved, steps = self._differences(theta)
        centre, information = moved(0), np.empty((len(theta), len(theta)))
        designs = [np.broadcast_to(Z, (len(centre), Z.shape[1])) for Z in self.designs]
        slopes, bends = [], []
        for k, (step, place) in enumerate(zip(steps, self.places, strict=True)):
            high, low = moved(1, k), moved(-1, k)
            slopes.append((high - low) / (2 * step))
            bends.append(high + low - 2 * centre)
            information[place, place] = gram(designs[k], -bends[k] / step**2)
        for j, k in combinations(range(len(steps)), 2):
            twist = moved(1, j, k) + moved(-1, j, k) - 2 * centre - bends[j] - bends[k]
            block = designs[j].T * (twist / (-2 * steps[j] * steps[k])) @ designs[k]
            information[self.places[j], self.places[k]] = block
            information[self.places[k], self.places[j]] = block.T
        score = self._totals(slopes)
        if free is not None:
            score, information = (
                score * free,
                np.where(np.outer(free, free), information, np.diag(~free)),
            )
        information = made_positive(information)
        # A long step could land on the flat beyond an optimum, and never come back.
        newton = solve_symmetric(information, score)
        moves = zip(self.designs, self.places, steps, strict=True)
        longest = max(
            (abs(Z @ newton[place]).max() / (3e4 * h) for Z, place, h in moves), default=0
        )
        return score, information * max(1, longest)


class Fitted(NamedTuple):
    information: Array  # per row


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

    kinds = ("mean", "log_density")

    def fit(self, basis: Basis, start: Estimate | None) -> Estimate:
        surface, rank = Surface(self, basis.matrix), basis.rank
        with np.errstate(all="ignore"):
            theta = None if start is None else self._packed(start)
            if theta is not None and (near := self._from_nearby(surface, theta, start)) is not None:  # type: ignore[arg-type]
                return Estimate(near[:rank], self.density.reported(near[rank:]))
            theta = self._usable_start(surface, theta)
            best = maximise(surface.height, surface.derivatives, theta, most_steps=60)
            if not best.converged:
                best = self._with_limits_fixed(surface, best.parameters)
            travelled, theta, step = (
                (best.parameters - theta)[:rank],
                best.parameters,
                best.step[:rank],
            )
            if (basis.matrix @ travelled).min(initial=0) < -_FLAT:  # too flat for a step to show it
                step = travelled * abs(travelled / abs(travelled).max()) ** 3
            moving = (best.converged or abs(step).max() > 1) and abs(
                basis.matrix @ step
            ).max() > 0.01
            state = (
                None if self._at_limit(surface, theta) else Fitted(best.information / len(self.y))
            )
        return Estimate(
            theta[:rank],
            self.density.reported(theta[rank:]),
            state,
            best.converged,
            step if moving else None,
        )

    def _with_limits_fixed(self, surface: Surface, theta: Array) -> Optimum:
        """Go on without the predictors at their limit, whose derivatives are rounding noise."""
        free = np.ones(len(theta), dtype=bool)
        for place, eta in zip(surface.places[1:], surface.etas(theta)[1:], strict=True):
            free[place] = abs(eta).min() < _FLAT
        return maximise(surface.height, partial(surface.derivatives, free=free), theta)

    def _packed(self, estimate: Estimate) -> Array:
        return np.concatenate([estimate.coefficients, self.density.reported(estimate.others, True)])

    def _at_limit(self, surface: Surface, theta: Array) -> bool:
        return not all(abs(eta).max() < _FLAT for eta in surface.etas(theta)[1:])

    def _from_nearby(self, surface: Surface, theta: Array, start: Estimate) -> Array | None:
        """Quasi-Newton steps with the full fit's information, which need few evaluations."""
        if start.state is None or len(start.state.information) != len(theta):
            return None
        inverse = solve_symmetric(start.state.information * len(self.y), np.eye(len(theta)))
        found, converged = solve_together(
            lambda thetas, _: surface.score(thetas[0])[None],
            lambda vectors, _: vectors @ inverse,
            theta[None],
            tolerance=1e-6,
            most_passes=15,
        )
        return found[0] if converged[0] and not self._at_limit(surface, found[0]) else None

    def _usable_start(self, surface: Surface, theta: Array | None) -> Array:
        if (
            theta is not None
            and np.isfinite(surface.height(theta))
            and not self._at_limit(surface, theta)
        ):
            return theta
        guesses = self.density.guesses(self.y)
        others = [
            np.linalg.lstsq(Z, np.full(len(Z), g))[0]
            for Z, g in zip(surface.designs[1:], guesses, strict=True)
        ]
        glm, X = GeneralizedLinear(self.cases, Family.of(self.density.glm)), surface.designs[0]
        return np.concatenate([glm.first_guess(X), *others])

    def predict(self, X: Array, estimate: Estimate, kind: Kind, effects: Effects) -> Array:
        with np.errstate(divide="ignore", invalid="ignore"):
            etas = Surface(self, X).etas(self._packed(estimate))
        if kind == "mean":
            return self.density.mean(*etas)
        return self.density.log(self.y, *etas) + self.density.constant(self.y)

    def parameter_names(self, columns: Sequence[str]) -> list[str]:
        trailing = len(self.names) - self.leading
        return [*self.names[trailing:], *columns, *self.names[:trailing]]

    def parameters(self, estimate: Estimate) -> Array:
        return np.roll(super().parameters(estimate), self.leading)

    def for_new(self, frame: pd.DataFrame, **given: Any) -> Self:
        designs = {}
        for part in self.cases.keys() & set(self.density.parts):
            if part not in given:
                raise ValueError(
                    f"The model has an {part}, which new rows need too. Call predict(rows, "
                    f"{part}=...); from a function of the training rows, return a predictor."
                )
            designs[part] = np.asarray(given.pop(part), dtype=float).reshape(len(frame), -1)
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
    cases = {"y": fit.y} | total_offset(model)
    for part in filter(None, density.parts):
        design = np.asarray(getattr(model, part), dtype=float)
        if (design != 1).any():
            cases[part] = design
    estimator = Likelihood(
        cases, density, tuple(names[width:]), leading, partial(model.__class__, **settings)
    )
    return fit.describe(estimator, Estimate(params[:width], params[width:]))
