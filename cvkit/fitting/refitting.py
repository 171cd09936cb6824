"""Refitting as a fold solver. Selection is the same solver with steps before the fit."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

from cvkit.common.arrays import Array
from cvkit.common.errors import PluginError
from cvkit.common.frames import as_floats, as_frame
from cvkit.contract.criteria import name_of
from cvkit.contract.folds import Folds
from cvkit.contract.protocols import FoldSolver, Kind, Solution
from cvkit.contract.response import Response
from cvkit.fitting.training import Edit, Step, Training, edit
from cvkit.models.levels import Levels, average_over_levels


def apply_steps(training: Training, steps: Sequence[Step]) -> Training:
    """Run the steps in order."""
    for step in steps:
        training = step(training)
        if not isinstance(training, Training):
            raise TypeError(
                f"The step {name_of(step)} returned {type(training).__name__}. A step returns "
                "a Training, such as training.with_terms([...])."
            )
    return training


class Refitter(FoldSolver):
    """Fits each split through the hooks, one at a time."""

    method, refits = "refit", True

    def __init__(self, whole: Training, steps: Sequence[Step] = ()) -> None:
        self._whole, self._steps = replace(whole), steps

    def solve(self, folds: Folds) -> Solution:
        positions, train, test = self._whole.positions, folds.train(0), folds.test(0)
        trained = positions[train]
        training = apply_steps(replace(self._whole, rows=trained), self._steps)
        training.fit()
        whole = self._whole.rows is None and folds.trains is None
        in_bulk = whole and training.subject.info.predicts_in_bulk

        def predicted(kind: Kind, rows: Array | None) -> Array:
            return predict(training, kind, rows, self._whole.subject.response)

        @cache
        def alone(kind: Kind) -> Array:
            return predicted(kind, positions[test])

        @cache
        def everywhere(kind: Kind) -> Array:
            if in_bulk:
                return predicted(kind, None)[None]
            values = np.empty((1, folds.n, *alone(kind).shape[1:]))
            values[0, test], values[0, train] = (
                alone(kind),
                predicted(kind, trained),
            )
            return values

        def coefficients() -> list[Mapping[str, float]]:
            estimates = training.estimates()
            return [{} if estimates is None else dict(estimates.coefficients.items())]

        return Solution(
            lambda kind, block: everywhere(kind)[:, block],
            lambda kind: everywhere(kind)[0, test] if in_bulk else alone(kind),
            coefficients,
            selections=[training.selection] if self._steps else None,
        )


def predict(
    training: Training, kind: Kind, rows: Array | None = None, like: Response | None = None
) -> Array:
    """The predictions of a training's fit for rows at these positions; by default all.

    They follow the order of classes in ``like``, as a step may have swapped in another model.
    """
    subject = training.subject
    inverses = [each.inverse for each in reversed(training.edits) if each.inverse]
    source = subject.response.source(kind)
    if source is None or (inverses and kind != "mean"):
        raise ValueError(
            f"{subject.name}{', with its response transformed,' * bool(inverses)} cannot give a "
            f"prediction of kind {kind!r}. Use a criterion of the mean, such as 'mse'."
        )
    frame = training.data if rows is training.rows else training.frame(rows)
    where = np.arange(subject.n) if rows is None else rows
    if absent := _absent_levels(training, where):
        with_levels = partial(_with_levels, training, source, frame)
        values = average_over_levels(absent, where, with_levels, source == "log_density")
    else:
        values = _ask(training, source, frame, training.edited)
    for inverse in inverses:
        values = inverse(values)
    values = subject.response.derive(kind, values, where)
    return values if like is None else like.reordered(kind, values, subject.response)


def _ask(training: Training, kind: Kind, frame: pd.DataFrame, edited: tuple[str, ...]) -> Array:
    subject, setting = training.subject, training.setting
    values = as_floats(
        subject.binding.predict(
            training.fit(), frame, kind, setting.random_effects, setting.new_groups, edited
        )
    )
    classes = subject.response.classes
    shape = (
        (len(frame),) if classes is None or kind != "probability" else (len(frame), len(classes))
    )
    if kind == "mean" and classes is not None and values.shape == (len(frame), 2):
        values = values[:, 1]  # a model of two classes may always give both probabilities
    if values.shape not in (shape, (*shape, 1)):
        raise PluginError(
            f"cvkit_predict of the plugin {subject.binding.name!r} returned shape {values.shape} "
            f"for kind {kind!r}, where {shape} is needed: one prediction for each row."
        )
    return subject.response.oriented(kind, values.reshape(shape))


def _absent_levels(training: Training, rows: Array) -> dict[str, Levels]:
    found, frequencies = {}, training.subject.info.frequencies
    for name, (codes, labels) in training.subject.levels.items():
        trained = training.positions[codes[training.positions] >= 0]
        weights = None if frequencies is None else frequencies[trained]
        counts = np.bincount(codes[trained], weights, len(labels))
        levels = Levels(np.asarray(training.subject.data[name])[rows], codes[rows], counts)
        if levels.absent.any():
            found[name] = levels
    return found


def _with_levels(
    training: Training, kind: Kind, frame: pd.DataFrame, rows: Array, codes: dict[str, Array]
) -> Array:
    frame = frame.take(rows)
    for name, chosen in codes.items():
        frame[name] = training.subject.levels[name][1].array.take(chosen, allow_fill=True)
    return _ask(training, kind, frame, (*training.edited, *codes))


class TransformedFit:
    """A fit to transformed columns that predicts from raw data, on the response's own scale.

    Attributes:
        fit: The fit to the transformed columns. Its attributes can be read here too.
        powers: The power of each transformed column.
    """

    def __init__(self, fit: Any, edits: Sequence[Edit], powers: Mapping[str, float] | None) -> None:
        self.fit, self._edits, self.powers = fit, edits, powers

    def predict(self, data: Any, **options: Any) -> Any:
        """Transform the predictors, predict, and transform back."""
        forward = [each for each in self._edits if each.inverse is None]
        frame = edit(as_frame(data, getattr(self.fit, "array_columns", None)), forward)
        values = as_floats(self.fit.predict(frame, **options))
        for each in reversed(self._edits):
            values = each.inverse(values) if each.inverse else values
        return pd.Series(values, frame.index) if values.ndim == 1 else values

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "fit":
            raise AttributeError(name)
        return getattr(self.fit, name)

    def __repr__(self) -> str:
        return f"TransformedFit({self.fit!r}, powers={self.powers})"
