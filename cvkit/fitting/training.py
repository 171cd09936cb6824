"""One fold's training rows and the model to fit to them: what a selection step works on."""

import zlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from cvkit.common.arrays import Array
from cvkit.common.frames import as_floats, as_frame, unknown_column
from cvkit.contract.criteria import Criterion
from cvkit.contract.protocols import Design, Estimates, NewGroups, Selection
from cvkit.formulas import syntax
from cvkit.models.claimed import Subject, check_comparable
from cvkit.splitting.columns import Groups

Step: TypeAlias = Callable[["Training"], "Training"]


class Setting(NamedTuple):
    """What a run fixes for every one of its fits."""

    clusters: Groups | None = None
    strata: Array | None = None
    weights: Array | None = None
    criterion: Criterion | None = None
    method: str = "auto"
    new_groups: NewGroups = "average"
    entropy: int = 0
    response: Any = None
    reserved: tuple[str, ...] = ()

    @property
    def random_effects(self) -> bool:
        """Whether predictions may use the estimated effects of groups."""
        return self.clusters is None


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
class Training:
    """The training rows of one fold, and the model chosen for them so far.

    A step takes one and returns another, made by a ``with_`` method. It never sees test rows.

    Attributes:
        formula: The current formula, or None if the model has none.
        columns: The design's columns, if a step has chosen among them.
        selection: The record of what has been chosen.
    """

    subject: Subject
    setting: Setting
    rows: Array | None
    formula: str | None
    columns: tuple[str, ...] | None = None
    edits: tuple[Edit, ...] = ()
    selection: Selection = field(default_factory=Selection)

    @classmethod
    def of(cls, model: Any, data: Any = None, *, response: Any = None) -> "Training":
        """All the rows of a model, for trying out a step by itself."""
        subject = Subject.of(model, None if data is None else as_frame(data), response).prepared()
        return cls(subject, Setting(response=response), None, subject.info.formula)

    def __getstate__(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    def __repr__(self) -> str:
        return f"Training({self.formula or self.name!r}, {len(self.positions):,} rows)"

    @property
    def name(self) -> str:
        """What the model is called."""
        return self.subject.name

    @property
    def response(self) -> str:
        """What the response is called."""
        return self.subject.response.name

    @property
    def terms(self) -> tuple[str, ...]:
        """The fixed terms of the current formula, without the intercept."""
        return self._parsed().terms

    @property
    def positions(self) -> Array:
        """The training rows' places among the rows that the model used."""
        return np.arange(self.subject.n) if self.rows is None else self.rows

    @property
    def frequencies(self) -> Array:
        """How many cases each training row stands for."""
        given = self.subject.info.frequencies
        return np.ones(len(self.positions)) if given is None else given[self.positions]

    @property
    def clusters(self) -> Array | None:
        """A cluster number for each training row, if the run has clusters."""
        clusters = self.setting.clusters
        return None if clusters is None else clusters.codes[self.positions]

    @property
    def edited(self) -> tuple[str, ...]:
        """The columns that steps have transformed."""
        return tuple(dict.fromkeys(each.column for each in self.edits))

    @cached_property
    def data(self) -> pd.DataFrame:
        """The training rows, with any transformations made."""
        return self.frame(self.rows)

    def frame(self, rows: Array | None) -> pd.DataFrame:
        """For the core, not for steps: the rows at any positions, transformed."""
        frame = self.subject.data
        return edit(frame.copy(deep=False) if rows is None else frame.take(rows), self.edits)

    @cached_property
    def rng(self) -> np.random.Generator:
        """A generator that depends only on the run's seed and on these rows."""
        which = zlib.crc32(self.positions.astype(np.int64).tobytes())
        return np.random.default_rng([self.setting.entropy, which])

    def fit(self) -> Any:
        """Fit the current model to the training rows."""
        return self._fit

    @cached_property
    def _fit(self) -> Any:
        subject = self.subject
        if self.is_original and (subject.info.fit is not None or subject.info.template is None):
            return subject.template if subject.info.fit is None else subject.info.fit
        return subject.binding.refit(
            subject.template, self.data, self.formula, self.columns, self.edited, self.clusters
        )

    @property
    def is_original(self) -> bool:
        """Whether this is still the user's own model, on all of its rows."""
        unchanged = self.columns is None and not self.edits
        return self.rows is None and unchanged and self.formula == self.subject.info.formula

    def estimates(self) -> Estimates | None:
        """The coefficients and log-likelihood of `fit`, if the model's plugin reports them."""
        return self.subject.binding.estimates(self.fit())

    def design(self) -> Design | None:
        """The current formula's design on the training rows, if the model's plugin offers it."""
        return self._design

    @cached_property
    def _design(self) -> Design | None:
        subject = self.subject
        if not self.edits:
            whole = subject.designs.get(self.formula)
            if whole is None:
                whole = subject.binding.design(subject.template, subject.data, self.formula, ())
                if self.rows is None:
                    subject.designs[self.formula] = whole
            if whole is None or self.rows is None:
                return whole and whole.with_columns(self.columns)
            if not whole.learned:
                return whole.take(self.rows).with_columns(self.columns)
        design = subject.binding.design(subject.template, self.data, self.formula, self.edited)
        return design and design.with_columns(self.columns)

    def gram(self) -> Array:
        """The cross-products of the design's columns and, last, the response: see `Design`."""
        design = self.design()
        if design is None:
            raise ValueError(f"{self.name} has no design matrix. Work from data and fit().")
        return design.gram()

    def with_formula(self, formula: str) -> "Training":
        """Use another right-hand side. The response, if it is given, must stay the same."""
        ours, theirs = self._parsed(), syntax.parse(formula)
        if theirs.response and "".join(theirs.response.split()) != "".join(ours.response.split()):
            raise ValueError(
                f"The formula {formula!r} changes the response from {ours.response!r}, so its "
                "predictions could not be scored. Use with_transform(), with an inverse."
            )
        return self._with_parsed(theirs._replace(response=ours.response))

    def with_terms(self, terms: Iterable[str]) -> "Training":
        """Use these fixed terms. The intercept and any random effects stay as they are."""
        return self._with_parsed(self._parsed().with_terms(t for t in terms if t != "Intercept"))

    def _with_parsed(self, formula: syntax.Formula) -> "Training":
        same = formula == self._parsed()
        return self._but(
            formula=self.formula if same else str(formula),
            columns=None,
            selection=self.selection._replace(
                terms=formula.terms, candidates=self.selection.candidates or self.terms
            ),
        )

    def with_columns(self, names: Iterable[str]) -> "Training":
        """Use these columns of the `design`. Name the intercept too, if it is to stay."""
        design, names = self.design(), tuple(names)
        if design is None:
            raise ValueError(f"{self.name} has no design matrix. Use with_terms().")
        constant = None if design.intercept is None else design.names[design.intercept]
        chosen = tuple(name for name in names if name != constant)
        offered = tuple(name for name in design.names if name != constant)
        selection = self.selection._replace(terms=chosen, candidates=offered)
        return self._but(columns=names, selection=selection)

    def among(self, candidates: Iterable[Any]) -> "Training":
        """Record what there was to choose from, so that results list what no fold chose."""
        if self.selection.model is not None and self.selection.terms is not None:
            return self  # results count models before terms
        return self._but(selection=self.selection._replace(candidates=tuple(candidates)))

    def with_transform(
        self,
        column: str,
        function: Callable[[pd.Series], Any],
        *,
        inverse: Callable[[Array], Array] | None = None,
        power: float | None = None,
    ) -> "Training":
        """Replace a column by a function of it, in training rows and wherever the model predicts.

        Args:
            column: The column's name.
            function: Acts on each value alone. Learn whatever it needs from `data` first.
            inverse: For the response only: takes predictions back to the original scale.
            power: A figure to record in `Selection.powers`.
        """
        if column not in self.subject.data.columns:
            raise unknown_column(column, self.subject.data, "The transformation")
        if column in syntax.names_in(self.response) or column == self.response or inverse:
            self._check_response_transform(column, inverse)
        powers: Mapping[str, float] | None = self.selection.powers
        if power is not None:
            powers = {**(powers or {}), column: power}
        edits = (*self.edits, Edit(column, function, inverse))
        return replace(self, edits=edits, selection=self.selection._replace(powers=powers))

    def _check_response_transform(self, column: str, inverse: Any) -> None:
        response, values = self.subject.response, self.subject.data[column]
        plain = response.classes is None and pd.api.types.is_numeric_dtype(values)
        if not (inverse and plain and np.array_equal(as_floats(values), response.values)):
            raise ValueError(
                f"{column!r} cannot be transformed as the response {self.response!r}. That needs "
                "a response that is a plain numeric column, and an inverse to take predictions "
                "back to its scale."
            )

    def with_rows(self, keep: Any) -> "Training":
        """Train on fewer rows: those of `data` where ``keep`` is true."""
        return replace(self, rows=self.positions[np.asarray(keep, dtype=bool)])

    def with_model(self, model: Any, name: Any = None) -> "Training":
        """Use another model of the same rows and response, recorded as ``name``."""
        subject = model if isinstance(model, Subject) else self.alternative(model, name)
        selection = self.selection._replace(
            terms=None, model=subject.name if name is None else name
        )
        return self._but(
            subject=subject, formula=subject.info.formula, columns=None, selection=selection
        )

    def alternative(self, model: Any, name: Any = None) -> Subject:
        """Check another model once, for use by `with_model` in many folds."""
        setting = self.setting
        data = None if setting.response is None else self.subject.source
        other = Subject.of(model, data, setting.response, setting.reserved)
        check_comparable(
            {"being validated": self.subject, other.name if name is None else name: other},
            any_coding=True,
        )
        return other.prepared()

    def _but(self, **changes: Any) -> "Training":
        """A changed copy that has the same rows, and so shares what was made from them."""
        other = replace(self, **changes)
        shared = ("rng",) if "subject" in changes else ("rng", "data")
        other.__dict__.update(
            {name: self.__dict__[name] for name in shared if name in self.__dict__}
        )
        return other

    def _parsed(self) -> syntax.Formula:
        if self.formula is None:
            raise ValueError(
                f"{self.name} has no formula, so its terms cannot be chosen. Fit it from a "
                "formula, or make the choice inside a function of the training rows."
            )
        return syntax.parse(self.formula)
