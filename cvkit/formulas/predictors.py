"""The predictors of a model: a design that can be learned again from any training rows."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from cvkit.common.arrays import Array
from cvkit.common.frames import Sample, as_floats, unknown_column
from cvkit.common.notes import collecting, listing, note
from cvkit.common.sharing import shared
from cvkit.contract.design import Term
from cvkit.formulas import engines, syntax
from cvkit.formulas.layout import Factor, Layout, Product, TermLayout
from cvkit.formulas.variables import Column, State, unwrapped
from cvkit.numerics.products import take_rows

States = Mapping[str, State]


class Predictors:
    """The right-hand side of a formula, on the rows of a fit.

    Learning and applying are separate: `learn` returns what splines and the like took from the
    training rows, and `build` applies that to any rows.

    Attributes:
        sample: The rows of the fit.
        names: The name of each column.
        learned: Whether any column is learned from data.
    """

    def __init__(
        self,
        sample: Sample,
        layout: Layout,
        names: Sequence[str] | None = None,
        matrix: Array | None = None,
        spec: Any = None,
    ) -> None:
        every = [name for term in layout.terms for name in term.names]
        self.sample = sample
        self.names = tuple(every if names is None else names)
        if len(self.names) < len(every):
            wanted = set(self.names)
            terms = [term for term in layout.terms if not wanted.isdisjoint(term.names)]
            layout = Layout({c: layout.factors[c] for t in terms for c in t.factors}, terms)
        self.layout = layout
        self.learned = any(factor.expression.learns for factor in layout.factors.values())
        self._given, self._use_patsy = matrix, spec is None or engines.is_patsy(spec)
        self._spec = spec
        self._namespace: Mapping[str, Any] = {}
        self._relatives: dict[str, Predictors] = {}
        self._fixed_values: dict[str, Array] = {}
        self._checked = False
        self.array_columns: Sequence[str] = self.names  # of a bare array given to predict

    @classmethod
    def from_spec(
        cls, spec: Any, sample: Sample, matrix: Array, names: Sequence[str]
    ) -> "Predictors":
        """From a patsy ``DesignInfo`` or formulaic ``ModelSpec``, and the matrix it gave."""
        return cls(sample, engines.read(spec, sample, matrix, names), names, matrix, spec)

    @classmethod
    def from_matrix(
        cls, sample: Sample, matrix: Array, names: Sequence[str], constant: int | None = None
    ) -> "Predictors":
        """From a matrix whose columns are also in the sample. ``constant`` is the intercept's."""
        factors, terms = {}, []
        for place, name in enumerate(names):
            if place == constant:
                terms.append(TermLayout(name, (), (Product((), matrix[0, place]),), (name,)))
            else:
                code = syntax.quote(name)
                factors[code] = Factor(Column(name))
                terms.append(TermLayout(code, (code,), (Product(((code, None),)),), (name,)))
        predictors = cls(sample, Layout(factors, terms), names, matrix)
        predictors._checked = True
        return predictors

    @classmethod
    def from_formula(cls, formula: str, sample: Sample) -> "Predictors":
        """From the fixed terms of a formula, with outside names taken from the caller.

        The matrix holds NaN in rows where a term is missing.
        """
        spec = engines.specify(syntax.parse(formula), sample, {})
        return cls(sample, engines.read(spec, sample, None), spec=spec)

    def __getstate__(self) -> dict[str, Any]:
        # The engines' own objects do not pickle.
        return self.__dict__ | {"_spec": None, "_namespace": self._known_names()}

    def _known_names(self) -> dict[str, Any]:
        return {**self._namespace, **engines.captured_names(self._spec)}

    @cached_property
    def states(self) -> States:
        """What is learned from all rows."""
        return self.learn(self.sample.data)

    @cached_property
    def source_states(self) -> States:
        """What patsy or formulaic learned. Unlike `states`, that includes incomplete rows."""
        return {
            code: factor.expression.learn_from_source(self.sample)
            for code, factor in self.layout.factors.items()
            if factor.expression.learns
        }

    @cached_property
    def matrix(self) -> Array:
        """The design on all rows."""
        if self._given is not None and not (self.learned and self.sample.rows is not None):
            return self._given
        return self.assemble(self.values(self.sample.data, self.states), len(self.sample.data))

    @property
    def fitted_matrix(self) -> Array:
        """The design as the user's fit had it, which `source_states` give."""
        return self.matrix if self._given is None else self._given

    @cached_property
    def _places(self) -> list[tuple[TermLayout, Any, Any]]:
        """Each term, where its columns go, and which of its columns are wanted."""
        places: list[tuple[TermLayout, Any, Any]] = []
        start, wanted = 0, set(self.names)
        for term in self.layout.terms:
            kept = None
            if not wanted.issuperset(term.names):
                kept = [place for place, name in enumerate(term.names) if name in wanted]
            stop = start + len(term.names if kept is None else kept)
            places.append((term, slice(start, stop), kept))
            start = stop
        return places

    @cached_property
    def terms(self) -> list[Term]:
        """The terms and their columns."""
        return [
            Term(
                term.name,
                syntax.factors_of(term.name) if term.factors else frozenset(),
                tuple(range(where.start, where.stop)),
            )
            for term, where, _ in self._places
        ]

    @property
    def intercept(self) -> bool:
        """Whether the design has an intercept."""
        return any(not term.factors for term in self.layout.terms)

    @property
    def nested(self) -> bool:
        """Whether terms can go without changing how the others are coded."""
        present = {frozenset(term.factors) for term in self.layout.terms}
        factors = self.layout.factors
        return all(term - {c} in present for term in present for c in term if factors[c].levels)

    def learn(self, frame: pd.DataFrame, rows: Array | None = None) -> States:
        """What the terms learn from ``rows`` of a frame; by default from all its rows."""
        return {
            code: factor.expression.learn(frame, rows)
            for code, factor in self.layout.factors.items()
            if factor.expression.learns
        }

    def values(self, frame: pd.DataFrame, states: States, new: bool = False) -> dict[str, Array]:
        """Each factor's numbers or level numbers. ``new`` rows are none of the fit's."""
        found = {} if new else self._plain_numbers(frame)
        return {
            c: found[c] if c in found else self.value(c, frame, states, new)
            for c in self.layout.factors
        }

    def _plain_numbers(self, frame: pd.DataFrame) -> dict[str, Array]:
        """The factors that are just numeric columns. pandas is slow to give them one by one."""
        plain = {
            code: factor.expression.columns[0]
            for code, factor in self.layout.factors.items()
            if factor.levels is None and type(factor.expression) is Column
        }
        if len(plain) < 10 or frame.size > 2**17:
            return {}
        table = as_floats(frame.take([frame.columns.get_loc(c) for c in plain.values()], axis=1))
        return dict(zip(plain, table.T[:, :, None], strict=True))

    def value(self, code: str, frame: pd.DataFrame, states: States, new: bool = False) -> Array:
        """One factor's numbers or level numbers."""
        factor = self.layout.factors[code]
        reusable = frame is self.sample.data and not factor.expression.learns
        if reusable and code in self._fixed_values:
            return self._fixed_values[code]

        def encoded() -> Array:
            return factor.encode(self.labels(code, frame, states, new))

        meaning = None if new else factor.expression.meaning
        values = encoded() if meaning is None else shared(frame, (meaning, factor.levels), encoded)
        if reusable:
            self._fixed_values[code] = values
        return values

    def labels(self, code: str, frame: pd.DataFrame, states: States, new: bool = False) -> Any:
        """One factor as it evaluates, before any encoding."""
        expression = self.layout.factors[code].expression
        for column in expression.columns if new else ():
            if column not in frame.columns:
                raise unknown_column(column, frame, "The formula")
        return unwrapped(expression.evaluate(frame, states.get(code, {}), new))

    def assemble(self, values: Mapping[str, Array], n: int) -> Array:
        """The design from its factors' values. A row with an unknown level is NaN."""
        matrix = np.empty((n, len(self.names)), order="F")
        self._fill(matrix, values, self._places)
        for code, factor in self.layout.factors.items():
            if factor.levels is not None:
                matrix[values[code] < 0] = np.nan
        return matrix

    @staticmethod
    def _fill(matrix: Array, values: Mapping[str, Array], places: Any) -> None:
        for term, where, kept in places:
            columns: Any = term.build(values)
            matrix[:, where] = columns if kept is None else columns[:, kept]

    def build(self, frame: pd.DataFrame, states: States) -> Array:
        """The design on a frame indexed by position."""
        if frame is not self.sample.data:
            return self.assemble(self.values(frame, states), len(frame))
        if not self.learned or states is self.states:
            return self.matrix
        changing = [
            place for place in self._places if not states.keys().isdisjoint(place[0].factors)
        ]
        codes = {code for term, *_ in changing for code in term.factors}
        matrix = np.array(self.matrix, order="F")
        self._fill(matrix, {code: self.value(code, frame, states) for code in codes}, changing)
        return matrix

    def with_columns(self, names: Sequence[str]) -> "Predictors":
        """Some of the columns."""
        wanted = set(names)
        if unknown := wanted.difference(self.names):
            raise ValueError(
                f"The design has no column {listing(sorted(unknown))}. "
                f"Its columns are {listing(self.names, 12)}."
            )
        kept = [place for place, name in enumerate(self.names) if name in wanted]
        names = [self.names[place] for place in kept]
        subset = Predictors(self.sample, self.layout, names, self.matrix[:, kept], self._spec)
        subset._namespace, subset._use_patsy = self._namespace, self._use_patsy
        subset._checked, subset.array_columns = self._checked or self.learned, self.array_columns
        return subset

    def with_intercept(self) -> "Predictors":
        """The same columns after a constant one, for a library that drops it from the design."""
        constant = TermLayout("Intercept", (), (Product(()),), ("Intercept",))
        layout = self.layout._replace(terms=[constant, *self.layout.terms])
        matrix = np.empty((len(self.fitted_matrix), len(self.names) + 1))
        matrix[:, 0], matrix[:, 1:] = 1, self.fitted_matrix
        other = Predictors(self.sample, layout, ("Intercept", *self.names), matrix, self._spec)
        other._namespace, other._use_patsy = self._namespace, self._use_patsy
        other._checked, other.array_columns = self._checked, self.array_columns
        return other

    def with_formula(self, formula: str) -> "Predictors":
        """The predictors of another formula, on the same rows."""
        parsed = syntax.parse(formula)
        if formula in self._relatives:
            return self._relatives[formula]
        for relative in (self, *self._relatives.values()):
            if (names := relative._columns_for(parsed)) is not None:
                return (
                    relative if len(names) == len(relative.names) else relative.with_columns(names)
                )
        self.refuse_if_edited()
        spec = engines.specify(parsed, self.sample, self._known_names(), self._use_patsy)
        other = Predictors(self.sample, engines.read(spec, self.sample, None), spec=spec)
        incomplete = ~np.isfinite(other.matrix).all(axis=1)
        if incomplete.any():
            raise ValueError(
                f"The formula {formula!r} has missing values in {incomplete.sum()} of the rows "
                "that the model was fitted to. Drop or fill those rows, and fit again."
            )
        self._relatives[formula] = other
        return other

    def _columns_for(self, formula: syntax.Formula) -> list[str] | None:
        """The columns of a formula, if they are some of ours."""
        wanted = {syntax.factors_of(term) for term in formula.terms}
        wanted |= {frozenset()} if formula.intercept else set()
        ours = {term.factors for term in self.terms}
        if not wanted <= ours:
            return None
        if any(factor.levels for factor in self.layout.factors.values()):
            # A factor is coded differently once a term marginal to it has gone.
            gone = ours - wanted
            if gone and (not self.nested or any(g < kept for g in gone for kept in wanted)):
                return None
        return [
            self.names[c] for term in self.terms if term.factors in wanted for c in term.columns
        ]

    def check_rows_read(self, response_columns: Sequence[str]) -> None:
        """Note each term that reads other rows, and refuse one that reads the response."""
        for code, factor in self.layout.factors.items():
            if not factor.expression.reads_other_rows:
                continue
            if leaked := set(response_columns).intersection(factor.expression.columns):
                raise ValueError(
                    f"The term {code} reads the response {leaked.pop()!r} from other rows, so "
                    "held-out responses would leak into training. Pass a function of the "
                    "training rows as the model, and compute the term inside it."
                )
            note(
                f"The term {code} reads other rows. It was evaluated once, on the whole frame, "
                "and not again in each fold.",
                warn=True,
            )

    def check_editable(self, columns: Sequence[str]) -> None:
        """Refuse to evaluate the terms on transformed columns, if that could not be trusted."""
        self.refuse_if_edited()
        for code, factor in self.layout.factors.items():
            fixed = factor.expression.reads_other_rows or factor.levels is not None
            if fixed and (clash := set(columns).intersection(factor.expression.columns)):
                raise ValueError(
                    f"The column {clash.pop()!r} cannot be transformed, because the term {code} "
                    "is categorical or reads other rows. Leave that column as it is."
                )

    @cached_property
    def spot_rows(self) -> pd.DataFrame:
        """All rows or, of a large frame, some that are evenly spread."""
        data = self.sample.data
        if len(data) <= 5000:
            return data
        return shared(
            data, "spots", lambda: data.take(np.linspace(0, len(data) - 1, 128, dtype=int))
        )

    def refuse_if_edited(self, thoroughly: bool = True) -> None:
        """Stop unless the frame still gives the fit's matrix.

        Unless ``thoroughly``, only `spot_rows` are checked.
        """
        if self._given is None or self._checked:
            return
        frame, given = self.sample.data, self._given
        if not thoroughly and len(self.spot_rows) < len(frame):
            frame, given = self.spot_rows, take_rows(given, self.spot_rows.index.to_numpy())
        with collecting():
            try:
                rebuilt = self.assemble(self.values(frame, self.source_states), len(frame))
            except (KeyError, TypeError, ValueError) as error:
                raise edited_error(f"the formula cannot be evaluated ({error})") from error
        if not (rebuilt == given).all():
            close = abs(rebuilt - given).max(axis=0) <= 1e-6 * abs(given).max(axis=0)
            if changed := [self.names[column] for column in np.flatnonzero(~close)]:
                raise edited_error(f"it gives other values for {listing(changed)}")
        self._checked = frame is self.sample.data


def edited_error(evidence: str) -> ValueError:
    """The error for a frame that no longer gives the fit's arrays."""
    return ValueError(
        f"The model's data has been edited since the fit, or a variable in its formula has "
        f"changed: {evidence}. Fit the model again, or pass the original frame as data=."
    )
