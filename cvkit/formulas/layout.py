"""How factors combine into the columns of a design, whichever engine parsed the formula."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cvkit.common.arrays import Array
from cvkit.common.frames import as_floats
from cvkit.formulas.variables import Column, unwrapped


class Factor(NamedTuple):
    """A variable of the formula. It is categorical if it has levels."""

    expression: Column
    levels: tuple[Any, ...] | None = None

    def encode(self, values: Any) -> Array:
        """Level numbers, (n,), with -1 for an unknown level; or numbers, (n, columns)."""
        if self.levels is None:
            numbers = as_floats(unwrapped(values))
            return numbers[:, None] if numbers.ndim == 1 else numbers
        values = unwrapped(values)
        codes, found = pd.factorize(np.array(values) if isinstance(values, list) else values)
        number = {level: place for place, level in enumerate(self.levels)}
        return np.array([*(number.get(level, -1) for level in found.tolist()), -1])[codes]


class Product(NamedTuple):
    """Columns that multiply factors together. A categorical factor comes with its contrasts."""

    parts: tuple[tuple[str, Array | None], ...]
    scale: float = 1.0

    def build(self, values: Mapping[str, Array]) -> Array | float:
        columns: Any = self.scale
        for place, (code, contrasts) in enumerate(self.parts):
            more = values[code] if contrasts is None else contrasts[values[code]]
            if place == 0:
                columns = more if self.scale == 1 else more * self.scale
            else:  # in both engines, the first factor varies fastest
                columns = (more[:, :, None] * columns[:, None, :]).reshape(len(more), -1)
        return columns


class TermLayout(NamedTuple):
    """One term: its factors' code, and the products and names of its columns."""

    name: str
    factors: tuple[str, ...]
    products: tuple[Product, ...]
    names: tuple[str, ...]

    def build(self, values: Mapping[str, Array]) -> Array | float:
        built = [product.build(values) for product in self.products]
        return built[0] if len(built) == 1 else np.hstack(built)


class Layout(NamedTuple):
    """The right-hand side of a formula."""

    factors: Mapping[str, Factor]
    terms: Sequence[TermLayout]
