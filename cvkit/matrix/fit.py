"""A matrix model fitted to some rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cvkit.common.arrays import Array
from cvkit.common.frames import as_floats, as_frame, is_positional, unknown_column
from cvkit.common.notes import note
from cvkit.contract.description import Effects, Estimates
from cvkit.contract.kinds import Kind, PredictionKind
from cvkit.formulas.predictors import Predictors, States
from cvkit.matrix.estimator import Estimate, Estimator
from cvkit.models.levels import Levels, average_over_levels
from cvkit.numerics.basis import Basis, outside_row_space
from cvkit.numerics.products import take_rows


class Specification(NamedTuple):
    """A model before it is fitted.

    Attributes:
        estimator: On all the rows of ``predictors``.
        response: The response's column, or else its code.
        classes: The labels that the estimator's ``y`` numbers, if any.
    """

    predictors: Predictors
    estimator: Estimator
    formula: str | None
    response: str
    classes: tuple[Any, ...] | None = None


@dataclass(frozen=True, eq=False, repr=False)
class MatrixFit:
    """A fit that predicts from raw data. Other attributes are those of its library's own result.

    Attributes:
        specification: The model that was fitted.
        states: What its terms learned from the training rows.
        basis: The `Basis` of their design.
        rows: The training rows' positions, or None for all.
        estimator: On the training rows.
        X: Their design.
        on_basis: The estimate, on ``basis.matrix``.
        whole: The design of all rows under ``states``, unless columns were edited.
        standalone: Whether every frame that the hooks pass holds rows from elsewhere.
        origin: The `MatrixModel` that made it.
        is_given: Whether a step, and not the estimator, chose its coefficients.
    """

    specification: Specification
    rows: Array | None
    states: States
    estimator: Estimator
    X: Array
    basis: Basis
    on_basis: Estimate
    whole: Array | None
    standalone: bool = False
    origin: Any = None
    is_given: bool = False

    @cached_property
    def estimate(self) -> Estimate:
        """The estimate, on the design's own columns."""
        return self.on_basis._replace(coefficients=self.basis.to_design(self.on_basis.coefficients))

    @property
    def formula(self) -> str | None:
        """The formula that was fitted, if the model has one."""
        return self.specification.formula

    @property
    def array_columns(self) -> Sequence[str]:
        """What the columns of a bare array given to `predict` are taken to be."""
        return self.specification.predictors.array_columns

    @property
    def params(self) -> pd.Series:
        """The parameters, by name."""
        return pd.Series(self.parameters(), dtype=float)

    def parameters(self) -> dict[str, float]:
        """The same as `params`, as a dict."""
        names = self.estimator.parameter_names(self.specification.predictors.names)
        return dict(zip(names, self.estimator.parameters(self.estimate).tolist(), strict=True))

    def estimates(self) -> Estimates:
        """What `cvkit_estimates` returns."""
        count = self.on_basis.coefficients.size + len(self.on_basis.others)
        return Estimates(
            self.parameters(), lambda: self.estimator.log_likelihood(self.X, self.estimate), count
        )

    def predict(self, data: Any = None, **per_row: Any) -> pd.Series | pd.DataFrame:
        """The mean of each row of raw data, or with three or more classes their probabilities.

        Args:
            data: A frame; by default the training rows.
            **per_row: ``offset`` or ``exposure``, if the model was fitted with one.
        """
        classes = self.specification.classes
        kind: Kind = "mean" if "mean" in self.estimator.kinds else "probability"
        if data is None:
            index = self._index
            values = self.estimator.predict(self.X, self.estimate, kind, Effects())
        else:
            frame = as_frame(data, self.array_columns)
            index, values = frame.index, self._predict_new(frame, kind, Effects(), per_row)
        return (
            pd.Series(values, index) if values.ndim == 1 else pd.DataFrame(values, index, classes)
        )

    def _predict_new(
        self, frame: pd.DataFrame, kind: Kind, effects: Effects, per_row: Mapping[str, Any]
    ) -> Array:
        response = self.specification.response
        estimator = self.specification.estimator.for_new(frame, **per_row)
        if PredictionKind.of(kind).reads_response:
            if response not in frame.columns:
                raise unknown_column(response, frame, "The fit's response")
            estimator = estimator.with_response(as_floats(frame[response]))
        return self.predict_cases(frame, estimator, kind, effects)

    def predict_cases(
        self, frame: pd.DataFrame, estimator: Estimator, kind: Kind, effects: Effects
    ) -> Array:
        """Predict rows from elsewhere, whose offsets and the like are ``estimator``'s cases."""
        predictors = self.specification.predictors
        X = predictors.assemble(predictors.values(frame, self.states, new=True), len(frame))
        return self._predict(X, estimator, kind, effects, None, frame, new=True)

    def predict_frame(
        self, frame: pd.DataFrame, kind: Kind, effects: Effects, edited: tuple[str, ...]
    ) -> Array:
        """What `cvkit_predict` returns."""
        if self.standalone:
            return self._predict_new(frame, kind, effects, {})
        if self.whole is not None and not edited:
            every = is_positional(frame.index) and len(frame) == len(self.whole)
            return self.predict_rows(None if every else frame.index.to_numpy(), kind, effects)
        predictors, positions = self.specification.predictors, frame.index.to_numpy()
        X = predictors.assemble(predictors.values(frame, self.states), len(frame))
        estimator = self.specification.estimator.take(positions)
        response = self.specification.response
        if response in edited and PredictionKind.of(kind).reads_response:
            estimator = estimator.with_response(as_floats(frame[response]))
        return self._predict(X, estimator, kind, effects, positions, frame)

    def predict_rows(self, positions: Array | None, kind: Kind, effects: Effects) -> Array:
        """Predict the model's own rows at these positions; by default all."""
        X, estimator = self.whole, self.specification.estimator
        assert X is not None
        if positions is not None:
            X, estimator = take_rows(X, positions), estimator.take(positions)
        return self._predict(X, estimator, kind, effects, positions)

    def _predict(
        self,
        X: Array,
        estimator: Estimator,
        kind: Kind,
        effects: Effects,
        positions: Array | None,
        frame: pd.DataFrame | None = None,
        new: bool = False,
    ) -> Array:
        """The estimator's predictions, mended for the rows that training did not determine.

        A row with a level that training lacked gets the average over the levels seen. Any other
        row outside the training design's row space keeps its least-norm prediction, with a note.
        """
        with np.errstate(all="ignore"):
            values = estimator.predict(X, self.estimate, kind, effects)
        if self.basis.null is None and not new:
            return values
        doubtful: Any = np.isnan(values).reshape(len(X), -1).any(axis=1)
        outside = np.zeros(len(X), dtype=bool)
        if self.basis.null is not None:
            outside = outside_row_space(X, self.basis.null, self.basis.scales)
        doubtful |= outside
        if not doubtful.any():
            return values

        predictors, doubtful = self.specification.predictors, doubtful.nonzero()[0]
        where = doubtful if positions is None else positions[doubtful]
        frame = predictors.sample.data.take(where) if frame is None else frame.take(doubtful)
        absent = np.any([each.absent for each in self._levels(frame, new).values()], axis=0)
        absent = np.broadcast_to(absent, len(doubtful))
        undetermined = ~absent & outside[doubtful]
        if undetermined.any() and not self.standalone:
            note(
                "Some held-out rows combine values that no training row does, such as an empty "
                "cell of an interaction. The training rows do not determine their predictions, "
                "which use the coefficients of least norm.",
                warn=True,
                rows=[] if new else where[undetermined].tolist(),
            )
        if absent.any():
            frame, doubtful = frame[absent], doubtful[absent]
            factors = predictors.values(frame, self.states, new)
            estimator = estimator.take(doubtful)

            def at_levels(rows: Array, codes: dict[str, Array]) -> Array:
                X = predictors.assemble({c: v[rows] for c, v in factors.items()} | codes, len(rows))
                return estimator.take(rows).predict(X, self.estimate, kind, effects)

            named = where[:0] if new else where[absent]
            values[doubtful] = average_over_levels(self._levels(frame, new), named, at_levels, kind)
        return values

    def _levels(self, frame: pd.DataFrame, new: bool) -> dict[str, Levels]:
        predictors, found = self.specification.predictors, {}
        frequencies, weights = self.estimator.cases.get("frequencies"), self.estimator.weights
        if weights is not None:
            frequencies = (weights > 0) * (1 if frequencies is None else frequencies)
        for code, factor in predictors.layout.factors.items():
            if factor.levels is not None:
                labels = predictors.labels(code, frame, self.states, new)
                trained = predictors.value(code, predictors.sample.data, self.states)
                trained = trained if self.rows is None else trained[self.rows]
                counts = np.bincount(trained, frequencies, len(factor.levels))
                found[code] = Levels(
                    np.asarray(labels, dtype=object), factor.encode(labels), counts
                )
        return found

    @property
    def _index(self) -> pd.Index:
        sample = self.specification.predictors.sample
        index = sample.source.index if sample.rows is None else sample.source.index[sample.rows]
        return index if self.rows is None else index[self.rows]

    @cached_property
    def _native(self) -> Any:
        if self.is_given:  # the library's fit would have other coefficients
            return None
        X = pd.DataFrame(self.X, self._index, list(self.specification.predictors.names))
        y = pd.Series(self.estimator.y, self._index, name=self.specification.response)
        native = self.estimator.native(X, y, self.estimate)
        if hasattr(native, "model"):
            native.model.formula = self.formula
        return native

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or hasattr(type(self), name) or not hasattr(self._native, name):
            raise AttributeError(f"This fit has no attribute {name!r}")
        return getattr(self._native, name)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if name != "_native"}

    def __repr__(self) -> str:
        return f"<fit of {self.formula or self.specification.response} to {len(self.X):,} rows>"
