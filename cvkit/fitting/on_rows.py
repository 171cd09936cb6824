"""A model to fit to some rows, with whatever steps have chosen for it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cvkit.common.arrays import Array, copies_apart
from cvkit.contract.criteria import Criterion
from cvkit.contract.description import Effects, Estimates
from cvkit.contract.design import Design, Selection
from cvkit.contract.kinds import PredictionKind
from cvkit.contract.response import Response
from cvkit.contract.scheme import Scheme
from cvkit.contract.units import Units
from cvkit.models.claimed import ClaimedModel
from cvkit.models.levels import Levels, average_over_levels


class FitOptions(NamedTuple):
    """What a run fixes for every one of its fits.

    Attributes:
        entropy: The seed, from which each training set's generator follows.
        response: The user's ``response=``, for models that a step brings in.
        reserved: The columns that such models must not read.
        criterion: What steps that tune go by.
    """

    method: str = "auto"
    effects: Effects = Effects()
    entropy: int = 0
    response: Any = None
    reserved: tuple[str, ...] = ()
    scheme: Scheme | None = None
    criterion: Criterion | None = None


class Edit(NamedTuple):
    """A change to one column, learned from training rows and applied to any."""

    column: str
    function: Callable[[Any], Any]
    inverse: Callable[[Array], Array] | None = None


def edit(frame: pd.DataFrame, edits: Iterable[Edit]) -> pd.DataFrame:
    """A copy of the frame with the edits made, to those columns that it has."""
    for column, function, _ in edits:
        if column in frame.columns:
            frame = frame.copy(deep=False)
            frame[column] = function(frame[column])
    return frame


@dataclass(frozen=True, eq=False, repr=False)
class ModelOnRows:
    """The core's side of a `Training`: it can also predict rows that it does not train on.

    Attributes:
        units: Those of all the model's rows.
        rows: The training rows' positions, or None for all.
        columns: The design's columns, if a step has chosen among them.
        coefficients: Their coefficients, if a step has estimated them.
    """

    model: ClaimedModel
    units: Units
    options: FitOptions
    formula: str | None
    rows: Array | None = None
    columns: tuple[str, ...] | None = None
    coefficients: Array | None = None
    edits: tuple[Edit, ...] = ()
    selection: Selection = field(default_factory=Selection)

    @classmethod
    def of(
        cls,
        model: ClaimedModel,
        units: Units = Units(),
        options: FitOptions = FitOptions(),
    ) -> "ModelOnRows":
        """The user's own model, on all its rows."""
        return cls(model, units, options, model.info.formula)

    def __getstate__(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    def but(self, **changes: Any) -> "ModelOnRows":
        """A changed copy that has the same rows and edits, and so shares their frame."""
        other = replace(self, **changes)
        if "data" in vars(self) and "model" not in changes:
            vars(other)["data"] = self.data
        return other

    @property
    def positions(self) -> Array:
        return np.arange(self.model.n) if self.rows is None else self.rows

    @property
    def clusters(self) -> Array | None:
        """A cluster number for each training row, if the run has clusters."""
        clusters = self.units.clusters
        return None if clusters is None else clusters.codes[self.positions]

    @property
    def edited(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(each.column for each in self.edits))

    @property
    def is_unchanged(self) -> bool:
        """Whether no step has changed the model."""
        chosen = self.columns is not None or self.coefficients is not None or self.edits
        return not chosen and self.formula == self.model.info.formula

    @cached_property
    def data(self) -> pd.DataFrame:
        """The training rows, with any edits made."""
        return self.frame(self.rows)

    def frame(self, rows: Array | None) -> pd.DataFrame:
        """The rows at any positions, with any edits made."""
        frame = self.model.data
        return edit(frame.copy(deep=False) if rows is None else frame.take(rows), self.edits)

    @cached_property
    def fit(self) -> Any:
        model, info = self.model, self.model.info
        if (
            self.rows is None
            and self.is_unchanged
            and (info.fit is not None or info.template is None)
        ):
            return model.template if info.fit is None else info.fit
        data, copies = self.data, self._copies()
        if copies is not None and not model.binding.takes("cvkit_refit", "copies"):
            # A model of dependent rows that names no groups, as a GEE, reads the clusters' column.
            clusters = self.units.clusters
            groups = info.groups or (
                () if info.independent or clusters is None else (clusters.name,)
            )
            data = _copies_apart(data, groups, copies, self.clusters)
        return model.binding.refit(
            model.template,
            data,
            self.formula,
            self.columns,
            self.edited,
            self.clusters,
            copies,
            self.coefficients,
        )

    def _copies(self) -> Array | None:
        """Which copy of its cluster each row is in, if any cluster was drawn twice."""
        rows = self.rows
        if self.units.clusters is None or rows is None or np.bincount(rows).max() == 1:
            return None
        return pd.Series(rows).groupby(rows).cumcount().to_numpy()

    def estimates(self) -> Estimates | None:
        return self.model.binding.estimates(self.fit)

    @property
    def n_parameters(self) -> int | None:
        """How many parameters the model has, as steps have left it."""
        if self.is_unchanged or (estimates := self.estimates()) is None:
            return self.model.info.n_parameters
        return estimates.n_parameters or len(estimates.coefficients)

    @cached_property
    def design(self) -> Design | None:
        model = self.model
        if not self.edits:
            whole = model.designs.get(self.formula)
            if whole is None:
                whole = model.binding.design(model.template, model.data, self.formula, ())
                if self.rows is None:
                    model.designs[self.formula] = whole
            if whole is None or self.rows is None:
                return whole and whole.with_columns(self.columns)
            if not whole.learned:
                return whole.take(self.rows).with_columns(self.columns)
        design = model.binding.design(model.template, self.data, self.formula, self.edited)
        return design and design.with_columns(self.columns)

    def predict(self, kind: str, rows: Array | None = None, like: Response | None = None) -> Array:
        """The fit's predictions for the rows at these positions; by default all.

        They follow the coding of classes in ``like``, as a step may have swapped in another model.
        """
        model, kind = self.model, PredictionKind.of(kind)
        inverses = [each.inverse for each in reversed(self.edits) if each.inverse]
        source = model.source_of(kind)
        if source is None or (inverses and not source.on_response_scale):
            transformed = ", with its response transformed," if inverses else ""
            raise ValueError(
                f"{model.name}{transformed} cannot give a prediction of kind {str(kind)!r}. Use a "
                "criterion of the mean, such as 'mse'."
            )
        frame = self.data if rows is self.rows else self.frame(rows)
        where = np.arange(model.n) if rows is None else rows
        if absent := self._absent_levels(where):
            values = average_over_levels(
                absent, where, partial(self._at_levels, source, frame), source
            )
        else:
            values = model.predict(self.fit, frame, source, self.options.effects, self.edited)
        for inverse in inverses:
            values = inverse(values)
        if source != kind:
            values = model.response.derive(kind, source, values, where)
        return values if like is None else like.recoded(kind, values, model.response)

    def _absent_levels(self, rows: Array) -> dict[str, Levels]:
        found, frequencies = {}, self.model.info.frequencies
        for name, (codes, labels) in self.model.levels.items():
            trained = self.positions[codes[self.positions] >= 0]
            weights = None if frequencies is None else frequencies[trained]
            counts = np.bincount(codes[trained], weights, len(labels))
            levels = Levels(np.asarray(self.model.data[name])[rows], codes[rows], counts)
            if levels.absent.any():
                found[name] = levels
        return found

    def _at_levels(
        self, kind: PredictionKind, frame: pd.DataFrame, rows: Array, codes: dict[str, Array]
    ) -> Array:
        frame = frame.take(rows)
        for name, chosen in codes.items():
            frame[name] = self.model.levels[name][1].array.take(chosen, allow_fill=True)
        edited = (*self.edited, *codes)
        return self.model.predict(self.fit, frame, kind, self.options.effects, edited)


def _copies_apart(
    data: pd.DataFrame, groups: Iterable[str], copies: Array, clusters: Any
) -> pd.DataFrame:
    """New labels, in each later copy of a cluster, for the groups that lie within clusters."""
    data = data.copy(deep=False)
    for name in data.columns.intersection(list(groups)):
        labels = data[name]
        codes = pd.factorize(labels)[0]
        if (copies_apart(codes, copies, clusters) == codes).all():
            continue
        if pd.api.types.is_numeric_dtype(labels):
            data[name] = labels + copies * (labels.max() - labels.min() + 1)
        else:
            data[name] = labels.astype(str) + np.where(
                copies > 0, np.char.add(" #", copies.astype(str)), ""
            )
    return data
