"""The log-likelihood of a model with several linear predictors, and its maximisation."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import combinations

import numpy as np

from cvkit.builtin.statsmodels.densities import Density
from cvkit.kit import Array, Optimum, gram, made_positive, maximise, solve_symmetric, solve_together

FLAT = 12  # past this, a logit or a log variance is at its limit, where no start can move it


class Surface:
    """The log-likelihood of some rows. Derivatives are differences in each linear predictor."""

    def __init__(self, density: Density, cases: Mapping[str, Array], X: Array) -> None:
        self._density, self._cases = density, cases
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

    def log_likelihood(self, theta: Array) -> float:
        return float(self._density.log(self._cases["y"], *self.etas(theta)).sum())

    def _differences(self, theta: Array) -> tuple[Callable[..., Array], list[float]]:
        y, etas = self._cases["y"], self.etas(theta)
        steps = self._density.steps(y, *etas)
        around = self._density.around(y, etas, steps)

        def moved(sign: int, *which: int) -> Array:
            return around(*(sign if k in which else 0 for k in range(len(etas))))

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
        slopes, second_differences = [], []
        for k, (step, place) in enumerate(zip(steps, self.places, strict=True)):
            high, low = moved(1, k), moved(-1, k)
            slopes.append((high - low) / (2 * step))
            second_differences.append(high + low - 2 * centre)
            information[place, place] = gram(designs[k], -second_differences[k] / step**2)
        for j, k in combinations(range(len(steps)), 2):
            cross_difference = (
                moved(1, j, k)
                + moved(-1, j, k)
                - 2 * centre
                - second_differences[j]
                - second_differences[k]
            )
            block = designs[j].T * (cross_difference / (-2 * steps[j] * steps[k])) @ designs[k]
            information[self.places[j], self.places[k]] = block
            information[self.places[k], self.places[j]] = block.T
        score = self._totals(slopes)
        if free is not None:
            score = score * free
            information = np.where(np.outer(free, free), information, np.diag(~free))
        if not np.isfinite(information).all():
            return score, information
        information = made_positive(information)
        # A long step could land on the flat beyond an optimum, and never come back.
        newton = solve_symmetric(information, score)
        moves = zip(self.designs, self.places, steps, strict=True)
        longest = max(
            (abs(Z @ newton[place]).max() / (3e4 * h) for Z, place, h in moves), default=0
        )
        return score, information * max(1, longest)

    def touches_limit(self, theta: Array) -> bool:
        """Whether a predictor other than the mean's is at its limit in any row."""
        return not all(each.max() < FLAT for each in self._density.extremity(*self.etas(theta)))

    def is_well_determined(self, optimum: Optimum) -> bool:
        """Whether each further predictor is typically known to within one unit of its scale."""
        covariance = solve_symmetric(optimum.information, np.eye(len(optimum.parameters)))
        units = 1e4 * np.array(
            self._density.steps(self._cases["y"], *self.etas(optimum.parameters))
        )
        return all(
            np.median(np.vecdot(Z @ covariance[place, place], Z)) < unit**2
            for Z, place, unit in list(zip(self.designs, self.places, units, strict=True))[1:]
        )

    def newton(self, theta: Array) -> Optimum:
        """Newton's method."""
        best = maximise(self.log_likelihood, self.derivatives, theta, most_steps=60)
        return best if best.converged else self._with_limits_fixed(best.parameters)

    def from_nearby(self, theta: Array, information: Array) -> Array | None:
        """Quasi-Newton steps with a like fit's information, which need few evaluations."""
        inverse = solve_symmetric(information, np.eye(len(theta)))
        found, converged = solve_together(
            lambda thetas, _: self.score(thetas[0])[None],
            lambda vectors, _: vectors @ inverse,
            theta[None],
            tolerance=2e-7,
            most_passes=15,
        )
        if not converged[0] or self.touches_limit(found[0]):
            return None
        # With no line search it can run off to where differences round to a score of zero.
        return found[0] if self.log_likelihood(found[0]) >= self.log_likelihood(theta) else None

    def _with_limits_fixed(self, theta: Array) -> Optimum:
        """Go on without the predictors at their limit, whose derivatives are rounding noise."""
        free = np.ones(len(theta), dtype=bool)
        extremities = self._density.extremity(*self.etas(theta))
        for place, extremity in zip(self.places[1:], extremities, strict=True):
            free[place] = extremity.min() < FLAT
        return maximise(self.log_likelihood, partial(self.derivatives, free=free), theta)
