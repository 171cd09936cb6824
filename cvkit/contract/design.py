"""What a selection step works on, and what it chose."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from cvkit.common.arrays import Array


class Term(NamedTuple):
    """One term of a design. The intercept has no factors."""

    name: str
    factors: frozenset[str]
    columns: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Design:
    """A model matrix and its terms, for selection procedures.

    Declaring it promises that `cvkit_refit` honours its ``columns`` argument.

    Attributes:
        matrix: An array of (rows, columns).
        names: The name of each column.
        terms: The terms, which share out the columns.
        response: The response of each row.
        weights: Precision weights, if any.
        least_squares: Whether the model is ordinary or weighted least squares.
        learned: Whether a column depends on which rows were given, as a spline's does.
        nested: Whether dropping a term's columns gives the model that lacks the term.
        search: Given a design, makes the function that fits some of its columns.
        positions: The rows' places among all the model's rows; None if it has them all.
        offset: What is added to each row's linear predictor, if anything.
        family: The `cvkit.kit.Family` of a generalised linear model of independent rows.
    """

    matrix: Array
    names: Sequence[str]
    terms: Sequence[Term]
    response: Array
    weights: Array | None = None
    least_squares: bool = False
    learned: bool = False
    nested: bool = True
    search: Callable[["Design"], "ColumnSearch"] | None = None
    positions: Array | None = None
    offset: Array | None = None
    family: Any = None

    def take(self, rows: Array) -> "Design":
        """The same design on some of its rows."""
        by_column = self.matrix.flags.f_contiguous
        return replace(
            self,
            matrix=self.matrix.T.take(rows, axis=1).T if by_column else self.matrix[rows],
            response=self.response[rows],
            weights=None if self.weights is None else self.weights[rows],
            offset=None if self.offset is None else self.offset[rows],
            positions=rows if self.positions is None else self.positions[rows],
        )

    def with_columns(self, names: Sequence[str] | None) -> "Design":
        """The same design with only these columns, or with all if ``names`` is None."""
        if names is None:
            return self
        wanted = set(names)
        kept = [column for column, name in enumerate(self.names) if name in wanted]
        place = {column: new for new, column in enumerate(kept)}
        terms = [
            t._replace(columns=(*(place[c] for c in t.columns if c in place),)) for t in self.terms
        ]
        return replace(
            self,
            matrix=self.matrix[:, kept],
            names=[self.names[column] for column in kept],
            terms=[term for term in terms if term.columns],
        )

    @property
    def intercept(self) -> int | None:
        """The intercept's column, if there is one."""
        return next((term.columns[0] for term in self.terms if not term.factors), None)

    def gram(self) -> Array:
        """Weighted cross-products of the columns and, last, the response.

        With an intercept, every other column and the response are centred first. That keeps
        digits, and changes no residual sum of squares of a model that includes the intercept.
        """
        joined = np.empty((len(self.matrix), len(self.names) + 1), order="F")
        joined[:, :-1], joined[:, -1] = self.matrix, self.response
        weights = np.ones(len(joined)) if self.weights is None else self.weights
        if self.intercept is not None:
            means, first = weights @ joined / weights.sum(), joined[weights.argmax()]
            # A constant column must become exactly zero, whatever the rounding in its mean.
            joined -= np.where(abs(means - first) <= 1e-13 * abs(first), first, means)
            joined[:, self.intercept] = 1
        if self.weights is not None:
            joined *= np.sqrt(weights)[:, None]
        return joined.T @ joined


ColumnSearch: TypeAlias = Callable[[Sequence[Sequence[int]]], tuple[Array, Array]]
"""Fits several sets of columns. Returns minus twice each log-likelihood, and each rank."""


class Selection(NamedTuple):
    """What a selection procedure chose. A field is None if no step had a say in it.

    Attributes:
        terms: The terms kept, or the columns if the procedure chose among columns.
        powers: The power of each transformed column.
        model: The name of the model that `BestOf` chose.
        candidates: The terms, columns or models that there were to choose from.
        tuning: The value chosen for each tuning parameter, such as a penalty.
    """

    terms: tuple[str, ...] | None = None
    powers: Mapping[str, float] | None = None
    model: Any = None
    candidates: tuple[Any, ...] = ()
    tuning: Mapping[str, Any] | None = None

    def __repr__(self) -> str:
        made = {name: getattr(self, name) for name in ("terms", "powers", "model", "tuning")}
        listed = (f"{name}={value!r}" for name, value in made.items() if value is not None)
        return f"Selection({', '.join(listed)})"
