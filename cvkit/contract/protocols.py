"""What plugins and the core hand to each other."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from cvkit.common.arrays import Array
from cvkit.contract.folds import Folds

Kind: TypeAlias = Literal["mean", "probability", "log_density", "deviance", "score"]
NewGroups: TypeAlias = Literal["average", "zero"]


@dataclass(frozen=True, eq=False)
class ModelInfo:
    """A plugin's description of a model that it claims. Only ``data`` is required.

    Attributes:
        data: Exactly the rows that the fit used, in its order.
        source: The user's whole frame, if ``data`` lacks some of its rows or its index.
        rows: The positions in ``source`` of the rows of ``data``, if some were dropped.
        name: What to call the model in a summary; by default its class's name.
        response: What to call the response.
        formula: The model's formula. Declaring it promises that `cvkit_refit` can fit another.
        kinds: The kinds of prediction on offer. A model with ``classes`` needs only
            ``"probability"``, or with two classes the ``"mean"``: the chance of the second.
        criterion: The default criterion, or its name; by default ``"mse"``, or ``"bayes_rule"``
            for three or more classes.
        measures: What each kind of prediction is measured in, where that depends on the model, as
            in ``{"deviance": "Poisson", "log_density": "probability"}``. Models whose measures
            differ are not compared by that kind.
        trials: How many trials, or how much exposure, each row's deviance and density cover.
        predicts_probability: Whether the mean is a probability. By default it is taken to be one
            if the response is binary, and its range is checked where that matters.
        learns: True if a fit must depend on its training rows, so that cvkit refuses one that
            does not.
        features: The columns that a model without a formula reads.
        classes: The response's labels, in the order of the columns of probabilities.
        factors: Categorical columns. Where a training fold lacks a level of one, the core
            averages the predictions at the levels seen.
        groups: The grouping factors of a mixed model.
        independent: Whether the model takes its rows to be independent, given no ``groups``.
        predicts_in_bulk: Whether the core may predict all rows in one call, and pick out the
            held-out ones. Otherwise `cvkit_predict` gets a fold's test rows by themselves.
        frequencies: How many cases each row stands for.
        n_parameters: The number of estimated parameters, those of variances included.
        template: What the hooks receive in place of the user's fit, and what travels to
            worker processes. `cvkit_predict` and `cvkit_estimates` never receive it.
        fit: The fit to all rows, where the user's object is only a recipe for one.
        baseline: Makes a template for the same kind of model with no predictors.
        standalone: With a ``template``: makes, from the user's fit as it stands, what
            `cvkit_predict` needs to predict rows from elsewhere. It serves when a function of
            the training rows returns such a fit.
        prepare: Work that only a run needs, such as checking that the fit can be repeated, or
            fitting a recipe. It returns the completed description. `compare` checks that its
            models share rows and response before it calls this.
    """

    data: pd.DataFrame
    source: pd.DataFrame | None = None
    rows: Array | None = None
    name: str | None = None
    response: str | None = None
    formula: str | None = None
    kinds: tuple[Kind, ...] = ("mean",)
    criterion: Any = None
    classes: Sequence[Any] | None = None
    factors: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    independent: bool = True
    predicts_in_bulk: bool = False
    frequencies: Array | None = None
    n_parameters: int | None = None
    template: Any = None
    fit: Any = None
    baseline: Callable[[], Any] | None = None
    standalone: Callable[[], Any] | None = None
    prepare: Callable[[], "ModelInfo"] | None = None
    measures: Mapping[str, str] = field(default_factory=dict)
    trials: Array | None = None
    predicts_probability: bool | None = None
    learns: bool = False
    features: Sequence[Any] | None = None


class Effects(NamedTuple):
    """How a mixed model treats its random effects when it predicts."""

    random_effects: bool = True
    new_groups: NewGroups = "average"


class Estimates(NamedTuple):
    """What a fit estimated.

    Attributes:
        coefficients: Values by name.
        log_likelihood: The maximised log-likelihood, comparable between formulas (so ML, not
            REML), or a function that computes it. `Stepwise` needs it.
        n_parameters: The number of free parameters; by default that of the coefficients.
    """

    coefficients: Mapping[str, float] | pd.Series
    log_likelihood: float | Callable[[], float | None] | None = None
    n_parameters: int | None = None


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

    def take(self, rows: Array) -> "Design":
        """The same design on some of its rows."""
        by_column = self.matrix.flags.f_contiguous
        return replace(
            self,
            matrix=self.matrix.T.take(rows, axis=1).T if by_column else self.matrix[rows],
            response=self.response[rows],
            weights=None if self.weights is None else self.weights[rows],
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
    """

    terms: tuple[str, ...] | None = None
    powers: Mapping[str, float] | None = None
    model: Any = None
    candidates: tuple[Any, ...] = ()

    def __repr__(self) -> str:
        chosen = zip(self._fields, self[:3], strict=False)
        return f"Selection({', '.join(f'{n}={v!r}' for n, v in chosen if v is not None)})"


class Solution(NamedTuple):
    """The models of one batch of ``m`` splits. The core calls only the functions it needs.

    What they return for a declined split is ignored.

    Attributes:
        predict: ``(kind, block) -> (m, rows of the block[, classes])``: every split's
            predictions for a slice of rows, whether it trained on them or not.
        held_out: ``kind -> (len(folds.rows)[, classes])``: each split's predictions for its
            own test rows. By default they are picked out of ``predict``.
        coefficients: ``() -> (m, len(solver.coefficient_names))``, or a mapping for each split.
        declined: True for each split that the core should refit instead.
        squared_error: ``weights -> (m,)``: a closed form for each split's mean squared error
            over all rows. ``weights`` is None or sums to one.
        selections: What each split chose.
    """

    predict: Callable[[Kind, slice], Array]
    held_out: Callable[[Kind], Array] | None = None
    coefficients: Callable[[], Array | list[Mapping[str, float]]] | None = None
    declined: Array | None = None
    squared_error: Callable[[Array | None], Array] | None = None
    selections: Sequence[Selection] | None = None


class FoldSolver(ABC):
    """A fast path: it gives what refitting would give, for a batch of splits at once.

    It must pickle with cloudpickle, and keep no state that changes its answers.

    Attributes:
        method: How the result's ``method`` names this route.
        coefficient_names: The names of the columns of `Solution.coefficients`.
        refits: Whether each split costs about as much as a fit. If so, the bias adjustment
            is cheap beside it and is never skipped.
        closed_form: Whether its solutions have ``squared_error``.
    """

    method: str = "fast"
    coefficient_names: Sequence[str] = ()
    refits: bool = False
    closed_form: bool = False

    @abstractmethod
    def solve(self, folds: Folds) -> Solution:
        """Fit every split of a batch, and decline those that cannot be done safely."""

    def batch_size(self, folds: Folds) -> int:
        """How many of these splits to solve at once: the unit of memory, progress and work."""
        return 1 if self.refits else max(1, 2**22 // folds.n)

    def fitted(self, kind: Kind) -> Array | None:
        """The full fit's predictions for all rows, or None to leave that to `cvkit_predict`."""
        return None
