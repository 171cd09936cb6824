"""What a run refuses, or notes, once its models, folds and criteria are known."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cvkit.common.arrays import Array
from cvkit.common.notes import note
from cvkit.contract.criteria import Criterion
from cvkit.contract.folds import Folds, Resamples
from cvkit.contract.kinds import MEAN
from cvkit.models.claimed import ClaimedModel, parameters_of
from cvkit.models.comparable import check_same_measure
from cvkit.running.candidate import Candidate
from cvkit.running.options import Options
from cvkit.running.plan import Plan
from cvkit.scoring.scorer import Scorer

_SMALL_CLUSTER = 20  # rows; smaller ones are seldom centres, within which one would mean to compare


def note_withheld(model: ClaimedModel, stratify: Any) -> None:
    features = model.info.features
    is_column = isinstance(stratify, str) and stratify in model.source
    if is_column and features is not None and stratify not in (*features, model.response.name):
        note(
            f"The column {stratify!r} is named by stratify, so it is not a feature. To keep it as "
            f"one, pass its values: stratify=data[{stratify!r}].to_numpy().",
            warn=True,
        )


def note_within_clusters(criteria: Sequence[Criterion], plan: Plan) -> None:
    """A criterion that stays within folds answers another question when each is one cluster."""
    clusters, folds = plan.units.clusters, plan.first
    if clusters is None or not (
        folds.is_partition and len(clusters.labels) == len(folds) < folds.n
    ):
        return
    for each in criteria:
        if each.within_folds and each.combine is None:
            is_small = folds.n < _SMALL_CLUSTER * len(folds)
            note(
                f"Each fold is one cluster, so {each.name!r} compares rows within a cluster only, "
                "while its full-sample value also compares clusters. For that, pass k=10 as well.",
                warn=is_small,
            )


def check_one_meaning(scorer: Scorer, models: Mapping[Any, ClaimedModel]) -> None:
    check_same_measure(scorer.name, scorer.kind, models)
    if scorer.criterion.score and "is_probability" in parameters_of(scorer.criterion.score):
        scales = {Scorer.of(scorer.criterion, m, None).is_probability: n for n, m in models.items()}
        if len(scales) > 1:
            raise ValueError(
                f"The criterion {scorer.name!r} does not mean the same for the model "
                f"{scales[True]!r}, which predicts probabilities, and {scales[False]!r}, which "
                "does not. Use 'mse' or 'auc'."
            )


def check_nesting(candidates: Mapping[Any, Candidate], options: Options) -> None:
    scorers = next(iter(candidates.values())).scorers
    if not any(each.casewise for each in scorers):
        raise ValueError(
            f"interval='nested' needs a loss for each row, and {scorers[0].name!r} has none. Use a "
            "casewise criterion, such as 'mse', 'brier' or 'log_score'."
        )
    if options.folds is not None:
        note(
            "The nested interval draws random folds of its own, and does not use those given. If "
            "rows belong together, pass clusters=."
        )


def check_range(scorer: Scorer, fitted: Array, y: Array) -> None:
    """Refuse predictions outside 0 to 1 that are read as probabilities, or are evidently logits."""
    lowest, highest = fitted.min(), fitted.max()
    if "binary" not in scorer.response.types or (lowest >= -1e-9 and highest <= 1 + 1e-9):
        return
    # A linear probability model strays outside too, but it does no worse than the mean.
    with np.errstate(over="ignore"):
        own, *undone = (
            np.mean((y - each) ** 2) for each in (fitted, 1 / (1 + np.exp(-fitted)), fitted / 100)
        )
    is_other_scale = scorer.kind == MEAN and min(undone) <= y.var() * (1 + 1e-9) < own
    if is_other_scale or scorer.reads_mean_as_probability:
        instead = "'auc'" if is_other_scale else "'mse' or 'auc'"
        raise ValueError(
            f"The criterion {scorer.name!r} needs probabilities, between 0 and 1, but the "
            f"predictions run from {lowest:.3g} to {highest:.3g}. Predict on the scale of the "
            f"response, and not logits or percentages; or use {instead}."
        )


def check_fold_sizes(scorers: Sequence[Scorer], folds: Folds) -> None:
    for scorer in scorers:
        criterion = scorer.criterion
        compares_rows = criterion.within_folds and criterion.combine is None
        if compares_rows and not isinstance(folds, Resamples) and folds.sizes.max() == 1:
            advice = "k=10, with stratify=True" if folds.is_partition else "larger test sets"
            raise ValueError(
                f"The criterion {scorer.name!r} compares rows within a fold, so it cannot be used "
                f"with one row per fold; pooled over such fits it is badly biased. Use {advice}."
            )


def check_rows_matter(candidate: Candidate, held_out: Array, fitted: Array, folds: Folds) -> None:
    """Refuse a model that predicts held-out rows just as if it had been fitted to them."""
    if not np.allclose(held_out[:50], fitted[:50], 1e-10, 0) or not np.allclose(
        held_out, fitted, 1e-10, 0
    ):
        return
    y = candidate.model.response.values[folds.rows]
    predicted = held_out if held_out.ndim == 1 else held_out[:, -1]
    # A model can honestly be unmoved by its rows if it is perfect, or gives few distinct values.
    if y.ndim > 1 or len(np.unique(predicted)) < 10 or np.allclose(predicted, y):
        return
    balanced = abs(np.mean(y - predicted)) < 1e-7 * y.std()  # as only a fit to these rows is
    if candidate.model.info.learns or balanced:
        raise ValueError(
            f"{candidate.model.name} predicts the same whichever rows it is trained on, so it has "
            "learned from the held-out rows. A function must fit only the rows that it is given. "
            "To score a model that is already fitted on new rows, use cvkit.validate."
        )
    note("The predictions do not depend on the training rows, as befits only a fixed rule.")
