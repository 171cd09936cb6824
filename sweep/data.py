"""Hard data. Each set has a tame form for the reference, and awkward units for cvkit."""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.random import Generator

from cvkit.kit import Array

Item = TypeVar("Item")


def pick(rng: Generator, items: Sequence[Item]) -> Item:
    return items[int(rng.integers(len(items)))]


def design(rng: Generator, sizes: Sequence[int] = (12, 20, 40, 90), widest: int = 4) -> Array:
    """An intercept and some predictors, which may be skewed, collinear or of high leverage."""
    n = pick(rng, sizes)
    Z = rng.normal(size=(n, rng.integers(1, min(widest, n // 5) + 1)))
    match rng.integers(5):
        case 0:
            Z[:, 0] = rng.lognormal(size=n) - 1
        case 1:
            Z[0] *= 8
        case 2:
            Z[:, 1:] = Z[:, :1] + 0.03 * Z[:, 1:]
        case 3:
            Z[:, -1] = rng.permutation(n) < max(4, n // 8)
    return np.column_stack([np.ones(n), Z])


def signal(rng: Generator, X: Array, strengths: Sequence[float] = (0.3, 1, 2)) -> Array:
    """A linear predictor without an intercept."""
    slopes = rng.normal(size=X.shape[1] - 1) / np.sqrt(X.shape[1] - 1)
    return pick(rng, strengths) * X[:, 1:] @ slopes


def in_awkward_units(rng: Generator, X: Array) -> Array:
    """Columns with the same span: as they are, rescaled, or far from zero as a year is."""
    count = X.shape[1] - 1
    scales = pick(rng, [np.ones(count), 10 ** rng.uniform(-5, 5, count)])
    return np.column_stack([X[:, 0], (X[:, 1:] + pick(rng, [0, 0, 2000])) * scales])


def unit(rng: Generator) -> float:
    """A factor for a response or for weights."""
    return pick(rng, [1.0, 1.0, 1e-12, 1e-6, 1e6, 1e12])


def weights(rng: Generator, n: int, heaviest: float = 1e8) -> Array:
    """Weights whose median is near one: mild, widely spread, or with one that is huge."""
    values: Any = rng.lognormal(0, pick(rng, [0.3, 2]), n)
    values[1] = pick(rng, [1, 1, 1e4, heaviest])
    return values
