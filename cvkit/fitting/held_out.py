"""What the fold loop brings back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from cvkit.common.arrays import Array
from cvkit.common.notes import Note
from cvkit.contract.protocols import Kind, Selection


class Coefficients(NamedTuple):
    """The coefficients of consecutive splits, from the split ``first``."""

    first: int
    names: Sequence[str]
    values: Array


@dataclass(eq=False)
class Outcome:
    """The results of ``m`` splits.

    Attributes:
        predictions: By kind, one for each entry of ``folds.rows``.
        all_rows: (m, criteria): each split's mean loss over all rows.
        coefficients: Where pieces overlap, the later one holds.
        refitted: How many splits the solver declined.
    """

    predictions: dict[Kind, Array]
    all_rows: Array
    coefficients: list[Coefficients] = field(default_factory=list)
    selections: list[Selection] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    refitted: int = 0

    @classmethod
    def joined(cls, parts: Sequence["Outcome"]) -> "Outcome":
        """The outcomes of consecutive batches, as one."""
        if len(parts) == 1:
            return parts[0]
        whole = cls(
            {
                k: np.concatenate([part.predictions[k] for part in parts])
                for k in parts[0].predictions
            },
            np.concatenate([part.all_rows for part in parts]),
        )
        first = 0
        for part in parts:
            whole._absorb(part, first)
            first += len(part.all_rows)
        return whole

    def patch(self, split: int, tests: slice, refit: "Outcome") -> None:
        """Put one split's refit in place of what the solver gave for it."""
        for kind, values in refit.predictions.items():
            self.predictions[kind][tests] = values
        self.all_rows[split] = refit.all_rows[0]
        self.refitted += 1
        self._absorb(refit, split)

    def _absorb(self, part: "Outcome", first: int) -> None:
        self.coefficients += [each._replace(first=each.first + first) for each in part.coefficients]
        self.notes += [n if n.fold is None else n._replace(fold=n.fold + first) for n in part.notes]
        self.selections += part.selections
        self.refitted += part.refitted

    def add_coefficients(self, names: Sequence[str], found: Array | Sequence[Mapping]) -> None:
        """Record what `Solution.coefficients` returned."""
        if isinstance(found, np.ndarray):
            self.coefficients.append(Coefficients(0, names, found))
            return
        for split, each in enumerate(found):
            values = np.array([list(each.values())], dtype=float)
            self.coefficients.append(Coefficients(split, tuple(each), values))

    def coefficient_table(self, leading: Sequence[str] = ()) -> pd.DataFrame | None:
        """A row for each split, with NaN where it lacks a coefficient.

        The names in ``leading`` come first, whether or not any split has them.
        """
        names = dict.fromkeys(name for each in self.coefficients for name in each.names)
        if not names:
            return None
        ordered = dict.fromkeys(leading) | names
        place = {name: column for column, name in enumerate(ordered)}
        table = np.full((len(self.all_rows), len(place)), np.nan)
        for first, own, values in self.coefficients:
            rows = table[first : first + len(values)]
            rows[:] = np.nan
            rows[:, [place[name] for name in own]] = values
        return pd.DataFrame(table, columns=list(ordered), copy=False)
