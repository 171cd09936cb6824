"""The arrays of one penalised regression, and what its solvers share."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

import cvkit
from cvkit.kit import Array, blocks, listing, take_rows
from cvkit_elastic_net.families import Normal, family_of

_ROUNDING = 1e-13  # a column whose SD is below this share of its mean is constant


@dataclass(frozen=True, eq=False)
class Problem:
    """A design, its response, and which of its columns are penalised.

    Attributes:
        penalised: One for each penalised column, and zero for each free one.
        intercept: The intercept's column, if there is one.
        standardise: Whether the penalty applies to columns divided by their SDs.
    """

    X: Array
    y: Array
    weights: Array
    offset: Array | None
    family: Any
    penalised: Array
    intercept: int | None
    standardise: bool = True

    @classmethod
    def of(cls, design: cvkit.Design | None, name: str, keep: Sequence[str]) -> Problem:
        """Check that the model called ``name`` is one that can be penalised."""
        family = family_of(design, name)
        assert design is not None
        penalised = np.ones(len(design.names))
        penalised[_free_columns(design, keep)] = 0
        weights = np.ones(len(design.response)) if design.weights is None else design.weights
        return cls(
            _row_major(design.matrix),
            design.response,
            weights,
            design.offset,
            family,
            penalised,
            design.intercept,
        )

    @property
    def is_least_squares(self) -> bool:
        return isinstance(self.family, Normal)

    @property
    def is_wide(self) -> bool:
        """Whether there are more penalised columns than rows."""
        return bool(self.penalised.sum() > np.count_nonzero(self.weights))

    @cached_property
    def means(self) -> Array:
        """The weighted mean of each column."""
        if not self.weights.any():
            raise ValueError(
                "Every row of a training set has a weight of zero, so there is nothing to fit. "
                "Drop the rows without weight before fitting the model."
            )
        return self.weights @ self.X / self.weights.sum()

    @cached_property
    def variances(self) -> Array:
        """The weighted variance of each column, with the sum of the weights as divisor."""
        squares = np.zeros(self.X.shape[1])
        for block in blocks(len(self.X), self.X.shape[1], 2**17):
            deviations = self.X[block] - self.means
            squares += self.weights[block] @ np.square(deviations, out=deviations)
        return squares / self.weights.sum()

    def on_rows(self, rows: Array) -> Problem:
        """The same problem on these rows, which may repeat."""
        counts = np.bincount(rows, minlength=len(self.y))
        rows = np.flatnonzero(counts * self.weights)
        return replace(
            self,
            X=take_rows(self.X, rows),
            y=self.y[rows],
            weights=self.weights[rows] * counts[rows],
            offset=None if self.offset is None else self.offset[rows],
        )

    def inverse_scales(self, means: Array, variances: Array) -> Array:
        """What standardises each column. It is zero for a constant one, which then stays out."""
        varies = variances > (_ROUNDING * means) ** 2
        return varies / np.sqrt(np.where(varies & self.standardise, variances, 1))

    def uncentred(self, path: Array, means: Array, response_mean: float = 0.0) -> Array:
        """Move the intercepts, in place, from columns and a response that were centred."""
        if (column := self.intercept) is not None:
            at_means = path[:, column] + response_mean
            path[:, column] = 0
            path[:, column] = (at_means - path @ means) / self.X[0, column]
        return path


class Penalties(NamedTuple):
    """For each penalty, the multipliers of ``|b|_1`` and of ``|b|^2 / 2``."""

    l1: Array
    l2: Array


ONLY_FREE_COLUMNS = Penalties(np.array([1e300]), np.zeros(1))


class NullModel(NamedTuple):
    """The fit of the free columns alone, from which the range of penalties follows.

    Attributes:
        largest_score: The largest absolute score of a standardised, penalised column.
        curvature: The mean second derivative of half the unit deviance.
    """

    largest_score: float
    curvature: float


class Solver(Protocol):
    """A way to solve one `Problem`. A path is (penalties, columns), on the original scale."""

    def null_model(self) -> NullModel:
        """The fit of the free columns to all rows."""

    def paths(self, penalties: Penalties, folds: cvkit.Folds | None = None) -> Iterator[Array]:
        """The path of all rows, and then that of each split's training rows."""


def not_optimal(l1: float, l2: float, violation: float) -> ValueError:
    """The error for a solution that does not meet its optimality conditions."""
    model = (
        "of the unpenalised columns" if l1 == ONLY_FREE_COLUMNS.l1[0] else f"at penalty {l1 + l2:g}"
    )
    return ValueError(
        f"The fit {model} misses its optimality conditions by {violation:.1g}, so it cannot be "
        "trusted. The columns are too nearly collinear, or separate the response, for so little "
        "shrinkage. Give larger penalties=, or fewer terms in keep=."
    )


def _row_major(X: Array) -> Array:
    """The matrix with each row's entries together, so that a fold's rows are quick to gather."""
    if X.flags.c_contiguous:
        return X
    copy = np.empty(X.shape)
    for block in blocks(len(X), min(X.shape[1], 2**9), 2**15):
        copy[block] = X[block]
    return copy


def _free_columns(design: cvkit.Design, keep: Sequence[str]) -> list[int]:
    free = [] if design.intercept is None else [design.intercept]
    if not keep:
        return free
    known = {_unspaced(name): (column,) for column, name in enumerate(design.names)}
    terms = {_unspaced(term.name): term.columns for term in design.terms}
    for name in keep:
        columns = terms.get(_unspaced(name)) or known.get(_unspaced(name))
        if columns is None:
            raise ValueError(
                f"keep names {name!r}, which is neither a term nor a column of the model. Its "
                f"terms are {listing([term.name for term in design.terms], 12)}."
            )
        free += columns
    return free


def _unspaced(name: str) -> str:
    """Formula engines respace the code of a term."""
    return "".join(name.split())
