"""Scoring each split's fit on rows other than its test rows."""

from collections.abc import Callable, Sequence

import numpy as np

from cvkit.common.arrays import Array, blocks
from cvkit.common.notes import collecting
from cvkit.contract.folds import Folds
from cvkit.contract.solver import Solution
from cvkit.scoring.scorer import Scorer

PARTS = ("all", "training", "left_out")
_MOST_PAIRINGS = 2**22


def mean_losses(solution: Solution, batch: Folds, scorers: Sequence[Scorer]) -> Array:
    """(splits, scorers): each split's mean loss over all rows, a block of rows at a time."""
    means = np.zeros((len(batch), len(scorers)))
    by_source: dict[str, list[tuple[int, Scorer]]] = {}
    for column, scorer in enumerate(scorers):
        if (known := _closed_form(solution, scorer)) is not None:
            means[:, column] = known
        else:
            by_source.setdefault(scorer.source, []).append((column, scorer))
    for source, readers in by_source.items():
        for block in blocks(batch.n, 1 if len(batch) == 1 else min(max(len(batch), 32), 2**10)):
            predicted = solution.predict(source, block)
            for column, scorer in readers:
                losses = scorer.losses(predicted, block, len(batch))
                if scorer.unit_weights is None:
                    means[:, column] += losses.sum(axis=1) / batch.n
                else:
                    weights = scorer.unit_weights[block]
                    means[:, column] += losses[:, weights > 0] @ weights[weights > 0]
    return means


def _closed_form(solution: Solution, scorer: Scorer) -> Array | None:
    if solution.squared_error is not None and scorer.is_squared_error:
        return solution.squared_error(scorer.unit_weights)
    loss, is_direct = scorer.criterion.loss, scorer.source == scorer.kind and scorer.trials is None
    if solution.mean is None or loss is None or not (scorer.criterion.is_linear and is_direct):
        return None
    means = solution.mean(scorer.source, scorer.unit_weights)
    return None if means is None else loss(None, means)


def part_counts(counts: Array, parts: Sequence[str]) -> Array:
    """(parts, splits, n): how often each row counts in each part, from its training ``counts``."""
    tables = np.ones((len(parts), *counts.shape))
    for table, part in zip(tables, parts, strict=True):
        if part != "all":
            table[:] = counts if part == "training" else counts == 0
    return tables


def part_scores(scorer: Scorer, predicted: Array, losses: Array | None, counts: Array) -> Array:
    """(parts, splits): the criterion of each split's predictions, (splits, n, ...), by part."""
    weights = counts if scorer.weights is None else counts * scorer.weights
    criterion = scorer.criterion
    if losses is not None:
        if np.isfinite(losses).all():
            totals = np.einsum("wmn,mn->wm", weights, losses)
        else:  # a row of no weight does not count, whatever its loss
            totals = np.where(weights > 0, weights * losses, 0).sum(axis=2)
        means = totals / weights.sum(axis=2)
        return means if scorer.is_mean else np.vectorize(scorer.finish)(means)
    if criterion.batch is not None:
        yhat = scorer.yhat(predicted, slice(None))
        return scorer.call(criterion.batch, scorer.y, yhat, weights=weights)
    scores, every = np.empty(counts.shape[:2]), np.arange(counts.shape[2])
    with collecting():  # the scheme reports the splits that have no value
        for part, split in np.ndindex(scores.shape):
            rows = every.repeat(counts[part, split].astype(np.intp))
            scores[part, split] = scorer.value_or_nan(predicted[split, rows], rows)
    return scores


def no_information(scorer: Scorer, predict: Callable[[int], Array]) -> float:
    """The criterion over all pairings of a response with a prediction.

    Args:
        predict: Given a row, the full fit's predictions of the criterion's kind for all rows,
            had each of them that row's response.
    """
    criterion, values = scorer.criterion, scorer.response.values
    if criterion.no_information is not None:
        return criterion.no_information
    assert criterion.loss is not None
    weights = np.ones(len(values)) if scorer.weights is None else scorer.weights
    _, donors, place = np.unique(values, return_index=True, return_inverse=True, axis=0)
    masses: Array = np.bincount(place.ravel(), weights)
    if len(donors) > (count := max(50, _MOST_PAIRINGS // len(values))):
        # Evenly spaced quantiles stand in for the distinct responses.
        donors = donors[
            masses.cumsum().searchsorted((np.arange(count) + 0.5) / count * masses.sum())
        ]
        masses = np.ones(count)
    means = [
        scorer.mean(criterion.loss(scorer.y[np.full(len(values), row)], predict(row)), slice(None))
        for row in donors[masses > 0].tolist()
    ]
    return scorer.finish(float(np.average(means, weights=masses[masses > 0])))
