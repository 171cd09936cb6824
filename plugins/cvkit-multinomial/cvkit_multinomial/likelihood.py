"""What fitting, and the fast path, need to know about a model of classes."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from cvkit.kit import Array, Rows, blocks, take_rows


@dataclass(frozen=True, eq=False)
class Likelihood(ABC):
    """The likelihood of some rows.

    A vector of parameters holds the coefficients of each equation in turn, and then any others.
    Classes and equations take the first axis of an array, which keeps numpy's inner loops long.

    Attributes:
        X: The design, (n, p).
        y: Each row's class, from 0 to ``count - 1``.
        offset: What is added to each row's linear predictor, if anything.
        count: The number of classes.
    """

    X: Array
    y: Array
    offset: Array | None
    count: int

    @property
    @abstractmethod
    def equations(self) -> int:
        """The number of linear predictors."""

    @abstractmethod
    def starting_values(self, constant: Array) -> Array:
        """Parameters to start from, given the coefficients that best fit a column of ones."""

    @abstractmethod
    def probabilities(self, eta: Array, others: Array) -> Array:
        """(count, ...), from linear predictors (equations, ...), which it may overwrite.

        ``others`` holds the further parameters on its first axis, and broadcasts against a
        linear predictor.
        """

    @abstractmethod
    def log_densities(self, parameters: Array) -> Array:
        """The log probability of each row's own class."""

    @abstractmethod
    def scores(self, parameters: Array, weigh: Callable[[Array], Array]) -> Array:
        """The gradient at each of several vectors of parameters, (m, q).

        ``weigh`` multiplies an (m, n) array, in place, by how often each row counts.
        """

    @abstractmethod
    def derivatives(self, parameters: Array) -> tuple[Array, Array]:
        """The gradient, (q,), and the observed information, (q, q)."""

    @abstractmethod
    def row_derivatives(self, parameters: Array) -> tuple[Array, Array]:
        """Each row's gradient, (n, q), and a root of its information, (n, rank, q)."""

    @property
    def rank(self) -> int:
        """The largest rank of one row's information."""
        return self.equations

    def take(self, rows: Rows) -> Self:
        """The likelihood of some of the rows."""
        offset = None if self.offset is None else self.offset[rows]
        return replace(self, X=take_rows(self.X, rows), y=self.y[rows], offset=offset)

    def unpack(self, parameters: Array) -> tuple[Array, Array]:
        """From (m, q), the coefficients, (equations, m, p), and the others, (others, m)."""
        shape = (len(parameters), self.equations, self.X.shape[1])
        end = shape[1] * shape[2]
        return parameters[:, :end].reshape(shape).swapaxes(0, 1), parameters[:, end:].T

    def linear(self, parameters: Array) -> Array:
        """The linear predictors, (equations, m, n), of parameters (m, q)."""
        eta = self.unpack(parameters)[0] @ self.X.T
        if self.offset is not None:
            eta += self.offset
        return eta

    def predict(self, parameters: Array) -> Array:
        """The probabilities, (m, n, count), under parameters (m, q)."""
        others = self.unpack(parameters)[1][..., None]
        return np.moveaxis(self.probabilities(self.linear(parameters), others), 0, -1)

    def log_likelihood(self, parameters: Array) -> float:
        """The log-likelihood."""
        parts = blocks(len(self.X), self.count)
        return sum(float(self.take(part).log_densities(parameters).sum()) for part in parts)

    def total_derivatives(self, parameters: Array, rows: Array | None = None) -> tuple[Array, ...]:
        """`derivatives` of these rows, by default all, in bounded memory."""
        size = len(parameters)
        score, information = np.zeros(size), np.zeros((size, size))
        for part in blocks(len(self.X if rows is None else rows), min(size, 128), 2**17):
            own = self.take(part if rows is None else rows[part]).derivatives(parameters)
            score += own[0]
            information += own[1]
        return score, information
