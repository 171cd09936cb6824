"""The bootstrap, with Harrell's optimism and the .632+ estimator."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd

from cvkit.common.arrays import Array
from cvkit.common.checks import check_choice, check_count
from cvkit.common.notes import note
from cvkit.contract.criteria import Criterion, SplitScores
from cvkit.contract.folds import Folds
from cvkit.contract.scheme import Combined, Scheme
from cvkit.contract.units import Units

_MOST_RESAMPLES = 100_000


@dataclass(frozen=True)
class Bootstrap(Scheme):
    """Draw rows, or whole clusters, with replacement, and repeat every step on each resample.

    Pass it as ``folds=``. With ``stratify``, each stratum keeps its size.

    Args:
        resamples: How many to draw.
        estimator: ``"optimism"`` takes from the full sample's figure the mean amount by which a
            resample's fit does better on the resample than on all rows. ``"632+"`` weighs the
            full sample's figure against that of the rows left out, and suits flexible learners.
    """

    resamples: int = 200
    estimator: Literal["optimism", "632+"] = "optimism"

    has_interval = True

    def __post_init__(self) -> None:
        check_count("resamples", self.resamples, most=_MOST_RESAMPLES)
        check_choice("estimator", self.estimator, ("optimism", "632+"))

    def folds(self, frame: pd.DataFrame, units: Units, rng: np.random.Generator) -> Folds:
        clusters = None if units.clusters is None else units.clusters.codes
        count = len(frame) if clusters is None else clusters.max() + 1
        if count < 2:
            raise ValueError("The bootstrap needs at least 2 rows or clusters, but there is one.")
        strata = np.zeros(count, dtype=np.intp)
        if units.strata is not None:  # a cluster that spans strata counts in the last of them
            np.maximum.at(strata, np.arange(count) if clusters is None else clusters, units.strata)
        members = Folds.from_codes(strata)
        draw = partial(_resample, int(rng.integers(2**63)), members, clusters)
        return Folds.resampled(len(frame), self.resamples, draw)

    def describe(self, folds: Folds, units: Units) -> str:
        kind = "bootstrap" if units.strata is None else "stratified bootstrap"
        drawn = "" if units.clusters is None else " of clusters"
        estimator = "corrected for optimism" if self.estimator == "optimism" else "by .632+"
        return f"{len(folds):,} {kind} resamples{drawn}, {estimator}"

    def rescoring(self, criterion: Criterion) -> tuple[Any, ...]:
        if self.estimator == "optimism":
            return "all", "training"
        directed = criterion.better in ("lower", "higher")
        if not (directed and (criterion.loss or criterion.no_information is not None)):
            raise ValueError(
                f"The .632+ estimator needs the value that {criterion.name!r} takes when a model "
                "knows nothing, and it has none. Use a casewise criterion or 'auc', or "
                "estimator='optimism'."
            )
        return ("left_out",)

    def combine(self, scores: SplitScores) -> Combined:
        criterion, full = scores.criterion, scores.full
        if self.estimator == "optimism":
            if np.isinf(full) and criterion.loss is None:
                raise ValueError(
                    f"The criterion {criterion.name!r} is infinite for the fit to all rows, as "
                    "when a flexible model separates the classes of its own training rows, so it "
                    "cannot be corrected for optimism. Use k-fold cross-validation."
                )
            optimism = _mean(scores.on_training_rows - scores.on_all_rows, criterion)
            return Combined(full - optimism, optimism)
        left_out = (
            scores.held_out() if criterion.loss else _mean(scores.on_left_out_rows, criterion)
        )
        worst, badness = scores.no_information(), criterion.badness
        left_out = min(left_out, worst, key=badness)
        overfitting = 0.0
        if badness(left_out) > badness(full) and badness(worst) > badness(full):
            overfitting = 1.0 if left_out == worst else (left_out - full) / (worst - full)
        weight = 0.632 / (1 - 0.368 * overfitting)
        value = (1 - weight) * full + weight * left_out
        return Combined(value, full - value)


def _resample(seed: int, strata: Folds, clusters: Array | None, number: int) -> Array:
    """Each unit's place is filled by a draw from its own stratum."""
    uniform = np.random.default_rng([seed, number]).random(strata.n)
    if len(strata) == 1:
        drawn = (uniform * strata.n).astype(np.intp)
    else:
        places = (uniform * strata.sizes[strata.owner]).astype(np.intp)
        drawn = strata.rows[strata.bounds[strata.owner] + places]
    if clusters is None:
        return drawn
    return np.arange(len(clusters)).repeat(np.bincount(drawn, minlength=strata.n)[clusters])


def _mean(values: Array, criterion: Criterion) -> float:
    """The mean over the resamples in which the criterion has a value.

    An infinite loss is a value; an infinite slope, under separation, is none.
    """
    defined = ~np.isnan(values) if criterion.loss else np.isfinite(values)
    for resample in np.flatnonzero(~defined).tolist():
        note(
            f"Resamples in which {criterion.name!r} has no finite value are left out of its mean.",
            warn=True,
            fold=resample,
        )
    return float(values[defined].mean()) if defined.any() else np.nan
