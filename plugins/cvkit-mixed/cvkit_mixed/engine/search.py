"""Finding the lowest minimum of a mixed model's deviance, boundary and all."""

import numpy as np

from cvkit import kit
from cvkit.kit import Array
from cvkit_mixed.engine.bfgs import Minima, Start, descend, distances
from cvkit_mixed.engine.design import RandomDesign
from cvkit_mixed.engine.objective import BATCH_CELLS, FEW_LEVELS, LIFT, Objective
from cvkit_mixed.engine.scan import Scan

CERTIFIED = 1e-4  # the largest score at a returned point, in standard errors
_ROUNDED = 1e-3  # the same, where a second descent shows that rounding allows no better
_BROAD = 0.3  # a valley with this standard error could hold two minima between points of a scan


def search(
    objective: Objective, start: Start | None = None, unimodal: Array | None = None
) -> Minima:
    """Minimise every deviance. The last evaluation is of all of them, at the points returned.

    Where several minima are likely, the answer is the best from a fixed set of starts, whatever
    ``start`` was. So a warm start changes the time taken, and not the minimum found.

    Args:
        objective: The deviances.
        start: Where to begin; by default from a cold start.
        unimodal: The training sets that are known to need no `Scan`; by default none.
    """
    design, every = objective.design, np.arange(objective.m)
    with np.errstate(all="ignore"):
        if start is None:
            cold = objective.start_at(np.tile(design.starts[0], (objective.m, 1)), every)
            best = descend(*cold, tolerance_for(design))
        else:
            best = descend(objective, start, tolerance_for(design))
        doubtful = _is_doubtful(objective, best)
        unknown = ~doubtful if unimodal is None else ~doubtful & ~unimodal
        if len(folds := np.flatnonzero(unknown)):
            doubtful[folds] = ~Scan.of(objective, best.parameters[folds], folds).is_unimodal
        if len(folds := np.flatnonzero(doubtful)):
            if start is not None:
                best.deviance[folds], best.converged[folds] = np.inf, False
            _search_widely(objective, best, folds, design.starts[start is None :])
        # Below a diagonal entry near zero, the root can turn without changing the covariance.
        # Searches stall in that valley, so they are tried again from another point on it.
        small = abs(best.parameters[:, : design.n_parameters]) < LIFT
        if len(folds := np.flatnonzero((small & design.has_entries_below).any(axis=1))):
            _try_from(objective, best, design.nudged(best.parameters[folds]), folds)
        _certify(objective, best)
    best.unimodal[:] = ~doubtful
    return best


def _search_widely(objective: Objective, best: Minima, folds: Array, starts: Array) -> None:
    """Descend from fixed starts, and then from each valley of a scan through the best result."""
    _try_from(objective, best, starts.repeat(len(folds), axis=0), np.tile(folds, len(starts)))
    points, places = Scan.of(objective, best.parameters[folds], folds).valleys()
    _try_from(objective, best, points[:, : objective.design.n_parameters], folds[places])


def _try_from(objective: Objective, best: Minima, starts: Array, folds: Array) -> None:
    design = objective.design
    for part in kit.blocks(len(folds), design.footprint, 2 * BATCH_CELLS):
        found = descend(*objective.start_at(starts[part], folds[part]), tolerance_for(design))
        _keep_better(best, found, folds[part], objective.is_smooth)


def _certify(objective: Objective, best: Minima) -> None:
    """Keep as converged only the searches whose score is small at the point returned."""
    design, every = objective.design, np.arange(objective.m)
    k, prior = design.n_parameters, design.rough_inverse
    gradient = objective(best.parameters, every)[1]
    # BFGS may have come to believe in too much curvature, so a fixed scale is asked too.
    size = np.maximum(distances(gradient, best.inverse), distances(gradient[:, :k], prior))
    if len(folds := np.flatnonzero(best.converged & ~(size < CERTIFIED))):
        inverse = best.inverse[folds]
        inverse[:, :k, :k] += prior
        found = descend(
            lambda parameters, searches: objective(parameters, folds[searches]),
            Start(best.parameters[folds], inverse),
            tolerance_for(design),
        )
        for ours, theirs in zip(best, found, strict=True):
            ours[folds] = theirs
        gradient = objective(best.parameters, every)[1]
        best.converged[:] &= distances(gradient, best.inverse) < _ROUNDED


def tolerance_for(design: RandomDesign) -> float:
    """The error allowed, in standard errors. Few levels make those large."""
    return min(1e-8 * design.levels.min(), 2e-6)


def _keep_better(best: Minima, found: Minima, folds: Array, is_smooth: bool) -> None:
    for place, fold in enumerate(folds.tolist()):
        # Deviances that differ by rounding alone are tied, and convergence settles a tie.
        rounding = 1e-9 + 1e-14 * abs(found.deviance[place])
        gain = int(found.converged[place]) - int(best.converged[fold])
        margin = rounding - 1e3 * rounding * gain
        if gain and not is_smooth:
            margin = -gain * np.inf
        if found.deviance[place] + margin < np.fmin(best.deviance[fold], np.inf):
            for ours, theirs in zip(best, found, strict=True):
                ours[fold] = theirs[place]


def lifted(design: RandomDesign, parameters: Array) -> Array:
    """Parameters moved off any zero standard deviation, where the gradient always vanishes."""
    parameters = parameters.copy()
    variances = parameters[:, : design.n_parameters]
    low = design.is_diagonal & (abs(variances) < LIFT)
    variances[low] = np.copysign(LIFT, variances[low])
    return parameters


def _is_doubtful(objective: Objective, minima: Minima) -> Array:
    """Whether a search may have missed the lowest minimum."""
    design, k = objective.design, objective.design.n_parameters
    variances = minima.parameters[:, :k]
    errors = minima.errors[:, :k]
    few = design.levels < FEW_LEVELS
    weak = design.is_diagonal & few & ~(abs(variances) > 4 * errors)
    # The valley of a minor factor with few levels is broad by nature, so it tells nothing.
    major = ~few | (design.leader.levels < FEW_LEVELS)
    weak |= design.is_diagonal & major & (abs(variances) > 1) & (errors > _BROAD)
    wide = abs(design.entries(variances)) > objective.widest * (2 - few)
    doubtful = ~minima.converged | (weak | wide).any(axis=1) | objective.nuisance_doubts(minima)

    # A vanished variance is a minimum only if the deviance rises away from it.
    vanished = design.is_diagonal & (abs(variances) < 1e-3)
    if len(folds := np.flatnonzero(vanished.any(axis=1) & ~doubtful)):
        probe = minima.parameters[folds]
        probe[:, :k][vanished[folds]] = 1e-3
        slopes = objective(probe, folds)[1][:, :k]
        doubtful[folds] = (vanished[folds] & (slopes < -1e-6)).any(axis=1)
    return doubtful
