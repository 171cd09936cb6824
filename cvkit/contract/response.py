"""The response, and how one kind of prediction follows from another."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from cvkit.common.arrays import Array, Rows
from cvkit.common.errors import PluginError
from cvkit.common.frames import as_floats
from cvkit.contract.criteria import ResponseType
from cvkit.contract.folds import Folds
from cvkit.contract.protocols import FoldSolver, Kind, ModelInfo, Solution


@dataclass(frozen=True, eq=False)
class Response:
    """The response of each row: numbers, or the numbers of its ``classes``."""

    name: str
    values: Array
    classes: pd.Index | None
    kinds: tuple[Kind, ...]  # what the model itself can predict
    swapped: bool = False  # whether the model takes its two classes the other way round
    is_probability: bool | None = None
    trials: Array | None = None

    @classmethod
    def of(cls, raw: Any, info: ModelInfo) -> "Response":
        """From what `cvkit_response` returned."""
        name = str(info.response or getattr(raw, "name", None) or "the response")
        if np.shape(raw) != (len(info.data),):
            raise PluginError(
                f"cvkit_response returned shape {np.shape(raw)} for {len(info.data)} rows. "
                "It must return one value for each row."
            )
        classes = None if info.classes is None else pd.Index(list(info.classes))
        swapped = classes is not None and len(classes) == 2 and _is_reversed(classes, info)
        if classes is not None:
            classes = classes[::-1] if swapped else classes
            values = classes.get_indexer(np.asarray(raw, dtype=object)).astype(float)
            values[values < 0] = np.nan
        else:
            try:
                values = as_floats(raw).copy()
            except (TypeError, ValueError):
                raise ValueError(
                    f"The response {name!r} is not numeric, and the model declares no classes. "
                    "Code it as numbers."
                ) from None
        if not np.isfinite(values).all():
            raise ValueError(
                f"The response {name!r} is missing or infinite in "
                f"{(~np.isfinite(values)).sum()} rows, which cannot be scored. Drop those rows."
            )
        values.flags.writeable = False
        kinds = ("probability",) if classes is not None and len(classes) > 2 else info.kinds
        is_probability = True if classes is not None else info.predicts_probability
        return cls(name, values, classes, kinds, swapped, is_probability, info.trials)

    def oriented(self, kind: Kind, predicted: Array) -> Array:
        """A model's own predictions, with the second of `classes` as the event."""
        if not self.swapped or kind in ("log_density", "deviance"):
            return predicted
        if kind == "probability":
            return predicted[..., ::-1]
        return 1 - predicted if kind == "mean" else -predicted

    @cached_property
    def type(self) -> ResponseType:
        if self.classes is not None:
            return "classes" if len(self.classes) > 2 else "binary"
        if any(part.min() < 0 or part.max() > 1 for part in (self.values[:16], self.values)):
            return "numeric"
        return "binary" if (self.values == self.values.round()).all() else "proportion"

    @cached_property
    def codes(self) -> Array:
        return self.values.astype(np.intp)

    @property
    def labels(self) -> Array:
        """The response as the user knows it."""
        return self.values if self.classes is None else self.classes.to_numpy()[self.codes]

    @property
    def _by_class(self) -> bool:
        return self.classes is not None and "probability" in self.kinds

    def source(self, kind: Kind) -> Kind | None:
        """The kind to ask the model for in order to get ``kind``, if any will do."""
        if kind in self.kinds:
            return kind
        if self._by_class:
            return "probability"
        return "mean" if self.type == "binary" or kind == "score" else None

    def observed(self, kind: Kind, rows: Rows) -> Array:
        """What a criterion that reads predictions of this kind takes as ``y``."""
        if kind == "probability":
            return self.codes[rows]
        if self.classes is not None and self.type == "classes":
            return self.classes.to_numpy()[self.codes[rows]]
        return self.values[rows]

    def derive(self, kind: Kind, predicted: Array, rows: Rows) -> Array:
        """Predictions of ``kind`` from those of its `source`. A leading axis of folds may stay."""
        if kind in self.kinds:
            return predicted
        if kind == "score":
            return self.derive("mean", predicted, rows)
        probabilities = predicted if self._by_class else np.stack([1 - predicted, predicted], -1)
        if kind == "probability":
            return probabilities
        if kind == "mean":
            if self.classes is None or self.type == "binary":
                return probabilities[..., -1]
            return self.classes.to_numpy()[most_probable(probabilities)]
        own = probabilities[..., np.arange(probabilities.shape[-2]), self.codes[rows]]
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.log(own) * (1 if kind == "log_density" else -2)

    def reordered(self, kind: Kind, predicted: Array, other: "Response") -> Array:
        """Predictions for the same response as ``other`` codes it, in this one's coding."""
        if (
            other is self
            or kind not in ("mean", "probability")
            or np.allclose(self.values, other.values)
        ):
            return predicted
        if kind == "mean":
            return 1 - predicted
        moves = np.zeros((predicted.shape[-1], 2 if self.classes is None else len(self.classes)))
        moves[other.codes, self.codes] = 1
        return predicted @ moves


def _is_reversed(classes: pd.Index, info: ModelInfo) -> bool:
    """Whether two classes are against their column's categorical order, or else sorted order."""
    column = info.data.get(info.response) if info.response is not None else None
    if isinstance(getattr(column, "dtype", None), pd.CategoricalDtype):
        first, second = column.cat.categories.get_indexer(classes)
        if min(first, second) >= 0:
            return bool(first > second)
    try:
        return bool(classes[0] > classes[1])
    except TypeError:  # labels of mixed types have no order
        return False


class Reoriented(FoldSolver):
    """A fast path whose model takes the first class for the event."""

    def __init__(self, solver: FoldSolver, response: Response) -> None:
        self._solver, self._response = solver, response
        self.method, self.coefficient_names = solver.method, solver.coefficient_names
        self.refits, self.closed_form = solver.refits, solver.closed_form

    def solve(self, folds: Folds) -> Solution:
        solution, oriented = self._solver.solve(folds), self._response.oriented
        held_out = solution.held_out
        return solution._replace(
            predict=lambda kind, block: oriented(kind, solution.predict(kind, block)),
            held_out=None if held_out is None else lambda kind: oriented(kind, held_out(kind)),
        )

    def batch_size(self, folds: Folds) -> int:
        return self._solver.batch_size(folds)

    def fitted(self, kind: Kind) -> Array | None:
        values = self._solver.fitted(kind)
        return None if values is None else self._response.oriented(kind, values)


def most_probable(probabilities: Array) -> Array:
    """The first class of highest probability. Rounding error does not break a tie."""
    best = np.zeros(probabilities.shape[:-1], dtype=np.intp)
    highest = probabilities[..., 0]
    for column in range(1, probabilities.shape[-1]):  # far quicker than argmax along a short axis
        best[probabilities[..., column] > highest + 1e-9] = column
        highest = np.maximum(highest, probabilities[..., column])
    return best
