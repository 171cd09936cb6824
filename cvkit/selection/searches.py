"""Three ways to score the models one term away from the current one."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from cvkit.common.arrays import Array
from cvkit.contract.design import ColumnSearch, Design
from cvkit.formulas import syntax
from cvkit.matrix.search import IteratedSearch
from cvkit.numerics.basis import inflation, whiten
from cvkit.selection.training import Training


class Search(ABC):
    """Gives models' deviances, up to a constant, and their ranks.

    A model is a mask over the terms. A move adds a term that is out, or drops one that is in.
    """

    @abstractmethod
    def fit(self, models: Array) -> tuple[Array, Array]:
        """The deviance and rank of each row of ``models``."""

    def begin(self, inside: Array) -> tuple[float, int]:
        deviances, ranks = self.fit(inside[None])
        return deviances[0], ranks[0]

    def neighbours(self, inside: Array, moves: Array, penalty: float) -> tuple[Array, Array]:
        """The same for each move. One that is sure not to be made may get an infinite deviance."""
        return self.fit(inside ^ (moves[:, None] == np.arange(len(inside))))

    def move(self, term: int) -> None:  # noqa: B027
        """Take note that a move was made."""


def search_for(training: Training, terms: Sequence[str], hierarchical: bool) -> Search:
    """The fastest search that gives what refitting each formula would."""
    widest = training.with_terms(terms)
    design = None if training.method == "refit" else widest.design()
    if design is None or design.search is None or not (design.nested and hierarchical):
        return Refits(training, terms)
    by_factors = {term.factors: term.columns for term in design.terms}
    columns = [by_factors.get(syntax.factors_of(term), ()) for term in terms]
    if sum(map(len, columns)) + (design.intercept is not None) < len(design.names):
        return Refits(training, terms)  # the design spells some term in another way
    always = by_factors.get(frozenset(), ())
    if design.least_squares and all(columns):
        gram = design.gram()
        # With the response among its columns, this also rules out a perfect fit.
        if (whitener := whiten(gram)) is not None and inflation(gram, whitener) < 1e6:
            return Sweeps(gram, _rows_counted(design), always, columns)
    return Columns(design.search(design), always, columns)


def _rows_counted(design: Design) -> int:
    return len(design.matrix) if design.weights is None else int(np.count_nonzero(design.weights))


class Refits(Search):
    """Refits each formula through the hooks."""

    def __init__(self, training: Training, terms: Sequence[str]) -> None:
        self._training, self._terms = training, np.array(terms, dtype=object)

    def fit(self, models: Array) -> tuple[Array, Array]:
        deviances, ranks = [], []
        for model in models:
            estimates = self._training.with_terms(self._terms[model]).estimates()
            log_likelihood = None if estimates is None else estimates.log_likelihood
            log_likelihood = log_likelihood() if callable(log_likelihood) else log_likelihood
            if estimates is None or log_likelihood is None:
                raise ValueError(
                    f"{self._training.name} reports no log-likelihood, which Stepwise needs. "
                    "Use cvkit.BestOf, which chooses among models by cross-validation."
                )
            deviances.append(-2 * log_likelihood)
            count = estimates.n_parameters
            ranks.append(len(estimates.coefficients) if count is None else count)
        return np.array(deviances), np.array(ranks)


class Columns(Search):
    """Has the plugin fit sets of its design's columns."""

    def __init__(
        self, search: ColumnSearch, always: Sequence[int], columns: Sequence[Sequence[int]]
    ) -> None:
        self._search, self._columns = search, columns
        # Each column's term. Those that are always in belong to one more, after the last.
        self._term_of = np.full(len(always) + sum(map(len, columns)), len(columns))
        for term, own in enumerate(columns):
            self._term_of[list(own)] = term

    def fit(self, models: Array) -> tuple[Array, Array]:
        return self._search([self._columns_of(model) for model in models])

    def _columns_of(self, model: Array) -> list[int]:
        return np.append(model, True)[self._term_of].nonzero()[0].tolist()

    def neighbours(self, inside: Array, moves: Array, penalty: float) -> tuple[Array, Array]:
        """A term is not tried if dropping it is sure to gain nothing, or less than another."""
        drops, columns = inside[moves].nonzero()[0], self._columns_of(inside)
        sets, rises = [self._columns[term] for term in moves[drops]], None
        if isinstance(self._search, IteratedSearch) and sets and all(sets):
            rises = self._search.rise_bounds(columns, sets)
        if rises is None:
            return super().neighbours(inside, moves, penalty)
        widths, tried = np.array([len(each) for each in sets]), np.ones(len(moves), dtype=bool)
        least, most = rises - penalty * widths
        tried[drops] = ~(least > min(0, most.min()))
        deviances, ranks = np.full(len(moves), np.inf), np.zeros(len(moves), dtype=int)
        ranks[drops] = len(columns) - widths
        if tried.any():
            deviances[tried], ranks[tried] = super().neighbours(inside, moves[tried], penalty)
        return deviances, ranks


class Sweeps(Search):
    """Least squares by sweeping the Gram matrix, whose last row and column are the response's.

    With the model's columns swept, moving a term ``T`` takes ``b' A_TT^-1 b`` from the residual
    sum of squares, where ``b = A_Ty``. ``A_TT`` is negative definite if the term is in.
    """

    def __init__(
        self, gram: Array, n: int, always: Sequence[int], columns: Sequence[Sequence[int]]
    ) -> None:
        scales = gram.diagonal() ** -0.5
        self._gram, self._n = gram * scales * scales[:, None], n
        self._always, self._columns = always, columns
        self._first = np.array([each[0] for each in columns], dtype=np.intp)
        self._widths = np.array([len(each) for each in columns], dtype=np.intp)

    def fit(self, models: Array) -> tuple[Array, Array]:
        deviances, ranks = zip(*map(self.begin, models), strict=True)
        return np.array(deviances), np.array(ranks)

    def begin(self, inside: Array) -> tuple[float, int]:
        taken = [
            *self._always,
            *(c for term in inside.nonzero()[0].tolist() for c in self._columns[term]),
        ]
        gram = self._gram
        inverse = np.linalg.inv(gram[taken][:, taken])
        slopes = inverse @ gram[taken]
        self._swept = gram - gram[:, taken] @ slopes
        self._swept[taken], self._swept[:, taken] = slopes, slopes.T
        self._swept[np.ix_(taken, taken)] = -inverse
        self._rank = len(taken)
        return self._n * np.log(self._swept[-1, -1]), self._rank

    def neighbours(self, inside: Array, moves: Array, penalty: float) -> tuple[Array, Array]:
        swept, first, widths = self._swept, self._first[moves], self._widths[moves]
        pivots = swept[first, first]
        falls = swept[first, -1] ** 2 / pivots
        for place in (widths > 1).nonzero()[0].tolist():
            columns = list(self._columns[moves[place]])
            edge = swept[columns, -1]
            falls[place] = edge @ np.linalg.solve(swept[columns][:, columns], edge)
        return self._n * np.log(swept[-1, -1] - falls), self._rank + np.copysign(widths, pivots)

    def move(self, term: int) -> None:
        swept = self._swept
        for column in self._columns[term]:
            pivot, edge = swept[column, column], swept[column].copy()
            swept -= edge[:, None] * (edge / pivot)
            swept[column] = swept[:, column] = edge / abs(pivot)
            swept[column, column] = -1 / pivot
            self._rank += 1 if pivot > 0 else -1
