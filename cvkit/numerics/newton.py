"""Newton's method for one model, and a quasi-Newton method for many folds at once."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cvkit.common.arrays import Array
from cvkit.numerics.basis import solve_symmetric

# A score this many tolerances long still certifies a fold: the last step removes most of it.
_CERTIFIED = 100


def solve_together(
    score: Callable[[Array, Array], Array],
    precondition: Callable[[Array, Array], Array],
    start: Array,
    *,
    first_score: Array | None = None,
    skip: Array | None = None,
    dispersion: float = 1.0,
    tolerance: float = 2e-8,
    most_passes: int = 25,
) -> tuple[Array, Array]:
    """Find a root of each fold's score equations, all folds together.

    Each fold takes BFGS steps from its own approximate Hessian. It is converged only if its score
    is small, in standard errors, both by that Hessian and by the updated one, and the step that
    it then takes leaves less than ``tolerance``. There is no line search: a fold whose score is
    not finite, or shows the wrong curvature, is given up.

    Args:
        score: ``(parameters, folds) -> gradients`` of the log-likelihood on each fold's
            training rows. ``folds`` is a rising array of fold numbers; the other two are
            (len(folds), p).
        precondition: ``(vectors, folds) -> solutions``: applies the inverse of each fold's
            approximate information matrix. `Downdates.solve` fits here.
        start: (m, p), usually the full fit repeated.
        first_score: The score at ``start``, if it is known without a pass over the data.
        skip: True for each fold that should not be attempted.
        dispersion: What the log-likelihood must be divided by to be on its true scale.
        tolerance: The error allowed, in standard errors.
        most_passes: When to give up.

    Returns:
        The parameters, (m, p), and whether each fold converged. The others are at ``start``.
    """
    parameters = np.array(start, dtype=float)
    converged = np.zeros(len(start), dtype=bool)
    active = np.arange(len(start)) if skip is None else (~skip).nonzero()[0]
    history: list[tuple[Array, Array, Array]] = []  # steps, falls in the score, 1 / curvature
    step = gradient = np.empty((len(active), 0))
    size, rate = np.full(len(active), np.nan), np.ones(len(active))
    with np.errstate(all="ignore"):
        for count in range(most_passes):
            if not len(active):
                break
            previous = gradient
            known = first_score if count == 0 else None
            gradient = score(parameters[active], active) if known is None else known[active]
            sound = np.ones(len(active), dtype=bool)
            if count:
                fall = previous - gradient
                curvature = np.vecdot(step, fall)
                sound = curvature > 0
                history.append((step, fall, 1 / curvature))
            step = _bfgs_step(gradient, history, precondition, active)
            parameters[active] += step

            # Steps shrink geometrically, so what remains after this one is its size times the
            # rate. The slower of the last two rates guards against one lucky step.
            last_size, size = size, np.sqrt(abs(np.vecdot(step, gradient)) / dispersion)
            last_rate, rate = rate, np.fmin(size / last_size, 1)
            done = size * np.clip(np.maximum(rate, last_rate), 1 / _CERTIFIED, 1) < tolerance
            if history and done.any():  # after an overshoot, the updated Hessian is far too large
                plain = np.vecdot(precondition(gradient[done], active[done]), gradient[done])
                done[done] = np.sqrt(abs(plain) / dispersion) < _CERTIFIED * tolerance
            converged[active[done & sound]] = True
            going = sound & ~done & np.isfinite(size)
            if not going.all():
                active, step, gradient = active[going], step[going], gradient[going]
                size, rate = size[going], rate[going]
                history = [(s[going], f[going], c[going]) for s, f, c in history]
    parameters[~converged] = start[~converged]
    return parameters, converged


def _bfgs_step(
    gradient: Array,
    history: list[tuple[Array, Array, Array]],
    precondition: Callable[[Array, Array], Array],
    folds: Array,
) -> Array:
    """The two-loop recursion, which never forms a Hessian."""
    projections, vector = [], gradient
    for step, fall, weight in reversed(history):
        projections.append(weight * np.vecdot(step, vector))
        vector = vector - projections[-1][:, None] * fall
    vector = precondition(vector, folds)
    for step, fall, weight in history:
        vector = vector + (projections.pop() - weight * np.vecdot(fall, vector))[:, None] * step
    return vector


class Optimum(NamedTuple):
    """Where `maximise` stopped.

    Attributes:
        parameters: The last parameters.
        converged: Whether the log-likelihood stopped rising.
        step: The last step. If it is large although the log-likelihood has stopped rising,
            the maximum lies at infinity in that direction.
        information: The information matrix just before that step.
    """

    parameters: Array
    converged: bool
    step: Array
    information: Array


def maximise(
    log_likelihood: Callable[[Array], float],
    derivatives: Callable[[Array], tuple[Array, Array]],
    start: Array,
    dispersion: float = 1.0,
    most_steps: int = 100,
) -> Optimum:
    """Newton's method with step halving.

    Args:
        log_likelihood: Of the parameters, up to a constant; NaN where they are not allowed.
        derivatives: The score and a positive definite information matrix.
        start: Allowed parameters.
        dispersion: What the log-likelihood must be divided by to be on its true scale.
        most_steps: When to give up.
    """
    parameters, reached, step = start, None, np.zeros(len(start))
    with np.errstate(all="ignore"):
        for _ in range(most_steps):
            score, information = derivatives(parameters)
            if not (np.isfinite(score).all() and np.isfinite(information).all()):
                break
            step = solve_symmetric(information, score)
            rise = step @ score / dispersion
            if rise < 1e-11:  # within 3e-6 standard errors, which the last step squares
                return Optimum(parameters + step, True, step, information)
            reached = log_likelihood(parameters) if reached is None else reached
            for _ in range(40):
                trial = log_likelihood(parameters + step)
                # Near the top, rounding in the log-likelihood hides a real rise.
                if trial >= reached or (rise < 1e-5 and np.isfinite(trial)):
                    break
                step = step / 2
            else:
                break
            parameters, reached = parameters + step, trial
    return Optimum(parameters, False, step, information)
