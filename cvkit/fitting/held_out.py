"""What the fold loop brings back."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from cvkit.common.arrays import Array
from cvkit.common.notes import Note
from cvkit.contract.design import Selection
from cvkit.contract.folds import Folds
from cvkit.contract.kinds import Kind, PredictionKind


class Coefficients(NamedTuple):
    """The coefficients of consecutive splits, from the split ``first``."""

    first: int
    names: Sequence[str]
    values: Array


class RowTotals(NamedTuple):
    """What is kept of resamples, whose predictions would be too many: totals for each row.

    Attributes:
        left_out: How many resamples left the row out.
        predictions: By kind, their total prediction.
        latest: By kind, the prediction of the last of them.
        losses: By criterion's place, their total loss.
        drift: The total over all resamples of the distance from the full fit's prediction.
    """

    left_out: Array
    predictions: dict[Kind, Array]
    latest: dict[Kind, Array]
    losses: dict[int, Array]
    drift: Array

    @classmethod
    def of(
        cls,
        left_out: Array,
        predicted: Mapping[Kind, Array],
        losses: Mapping[int, Array],
        fitted: Array | None,
    ) -> "RowTotals":
        """From tables of (resamples, rows), and the full fit's predictions of the first kind."""

        def total(values: Array) -> Array:
            totals = np.einsum("mn,mn...->n...", left_out, values)
            if np.isfinite(totals).all():
                return totals
            return np.where(left_out.T, values.T, 0).T.sum(axis=0)  # zero times infinity is NaN

        def last(values: Array) -> Array:
            latest = values[-1].copy() if len(values) else total(values)
            waiting = np.arange(left_out.shape[1])
            for later in reversed(range(1, len(values))):
                waiting = waiting[~left_out[later, waiting]]
                latest[waiting] = values[later - 1, waiting]
            return latest

        # Predictions that have no origin can be set beside each other only once they share a mean.
        origin = 0.0 if fitted is None else fitted.mean()
        predicted = {
            k: v if PredictionKind.of(k).has_origin else v - v.mean(axis=1, keepdims=True) + origin
            for k, v in predicted.items()
        }
        kind, main = next(iter(predicted.items()))
        drift = np.zeros(left_out.shape[1])
        if fitted is not None:
            distances = abs(main - fitted) if PredictionKind.of(kind).mixing else main != fitted
            # Of several classes' probabilities, half the total change is what moved between them.
            drift = distances.sum(axis=0) if main.ndim == 2 else distances.sum(axis=(0, 2)) / 2
        return cls(
            left_out.sum(axis=0),
            {kind: total(values) for kind, values in predicted.items()},
            {kind: last(values) for kind, values in predicted.items()},
            {at: total(values) for at, values in losses.items()},
            drift,
        )

    def plus(self, other: "RowTotals") -> "RowTotals":
        predictions = {
            kind: ours + other.predictions[kind] for kind, ours in self.predictions.items()
        }
        latest = {
            kind: np.where(other.left_out > 0, other.latest[kind].T, ours.T).T
            for kind, ours in self.latest.items()
        }
        losses = {at: ours + other.losses[at] for at, ours in self.losses.items()}
        return RowTotals(
            self.left_out + other.left_out, predictions, latest, losses, self.drift + other.drift
        )

    @property
    def rows(self) -> Array:
        """The rows that some resample left out."""
        return self.left_out.nonzero()[0]

    def mean(self, totals: Array) -> Array:
        """From totals for all rows, the means of `rows`."""
        return (totals[self.rows].T / self.left_out[self.rows]).T


@dataclass(eq=False)
class HeldOut:
    """The results of ``m`` splits.

    Attributes:
        predictions: By kind, one for each entry of ``folds.rows``; none for resamples.
        scores: (m, criteria, 3): on all rows, training rows and left-out rows; NaN unless asked.
        refitted: (m,): whether the fast path declined the split.
        coefficients: Where pieces overlap, the later one holds.
    """

    predictions: dict[Kind, Array]
    scores: Array
    refitted: Array
    totals: RowTotals | None = None
    coefficients: list[Coefficients] = field(default_factory=list)
    selections: list[Selection] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)

    @classmethod
    def joined(cls, batches: Iterable["HeldOut"]) -> "HeldOut":
        """The results of consecutive batches, as one."""
        parts, totals = [], None
        for part in batches:
            if part.totals is not None:  # added up at once, to keep memory flat
                totals = part.totals if totals is None else totals.plus(part.totals)
                part.totals = None
            parts.append(part)
        if len(parts) == 1:
            parts[0].totals = totals
            return parts[0]
        whole = cls(
            {
                k: np.concatenate([part.predictions[k] for part in parts])
                for k in parts[0].predictions
            },
            np.concatenate([part.scores for part in parts]),
            np.concatenate([part.refitted for part in parts]),
            totals,
        )
        first = 0
        for part in parts:
            whole._absorb(part, first)
            first += len(part.scores)
        return whole

    def put_back(self, order: Array, folds: Folds) -> "HeldOut":
        """The predictions, scores and notes of ``folds``, whose splits were solved in ``order``."""
        splits, entries = order.argsort(), order.repeat(folds.sizes[order]).argsort(kind="stable")
        return HeldOut(
            {kind: values[entries] for kind, values in self.predictions.items()},
            self.scores[splits],
            self.refitted[splits],
            notes=[
                n if n.fold is None else n._replace(fold=int(order[n.fold])) for n in self.notes
            ],
        )

    def by_repeat(self, repeats: Sequence[Folds]) -> Iterator["HeldOut"]:
        """The results of each of several sets of splits that were run as one."""
        if len(repeats) == 1:
            yield self
            return
        names, table = self.coefficient_array()
        split = entry = 0
        for folds in repeats:
            splits = slice(split, split + len(folds))
            entries = slice(entry, entry + len(folds.rows))
            yield HeldOut(
                {kind: values[entries] for kind, values in self.predictions.items()},
                self.scores[splits],
                self.refitted[splits],
                coefficients=[Coefficients(0, names, table[splits])] if names else [],
                selections=self.selections[splits],
                notes=[
                    each if each.fold is None else each._replace(fold=each.fold - split)
                    for each in self.notes
                    if each.fold is None or split <= each.fold < splits.stop
                ],
            )
            split, entry = splits.stop, entries.stop

    def patch(self, split: int, batch: Folds, refit: "HeldOut") -> None:
        """Put one split's refit in place of what the fast path gave for it."""
        for kind, values in refit.predictions.items():
            self.predictions[kind][batch.bounds[split] : batch.bounds[split + 1]] = values
        if self.totals is not None and refit.totals is not None:
            self.totals = self.totals.plus(refit.totals)
        self.scores[split], self.refitted[split] = refit.scores[0], True
        self._absorb(refit, split)

    def _absorb(self, part: "HeldOut", first: int) -> None:
        self.coefficients += [each._replace(first=each.first + first) for each in part.coefficients]
        self.notes += [n if n.fold is None else n._replace(fold=n.fold + first) for n in part.notes]
        self.selections += part.selections

    def add_coefficients(self, names: Sequence[str], found: Array | Sequence[Mapping]) -> None:
        """Record what `Solution.coefficients` returned."""
        if isinstance(found, np.ndarray):
            self.coefficients.append(Coefficients(0, names, found))
            return
        for split, each in enumerate(found):
            values = np.array([list(each.values())], dtype=float)
            self.coefficients.append(Coefficients(split, tuple(each), values))

    def coefficient_array(self) -> tuple[list[str], Array]:
        """The coefficients' names, and a row for each split, with NaN where it lacks one."""
        names = dict.fromkeys(name for each in self.coefficients for name in each.names)
        place = {name: column for column, name in enumerate(names)}
        table = np.full((len(self.scores), len(place)), np.nan)
        for first, own, values in self.coefficients:
            rows = table[first : first + len(values)]
            rows[:] = np.nan
            rows[:, [place[name] for name in own]] = values
        return list(names), table
