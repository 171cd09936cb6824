"""The rows as units of a sample, and the standard error of a mean over them."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from cvkit.common.arrays import Array, Rows


class Groups(NamedTuple):
    """A group number for each row used, a label for each group, and what to call them."""

    codes: Array
    labels: pd.Index
    name: str = ""

    def take(self, rows: Array) -> "Groups":
        """The groups of some rows, numbered again from zero."""
        codes, present = pd.factorize(self.codes[rows])
        return Groups(codes, self.labels[present], self.name)


class Spread(NamedTuple):
    """How uncertain a mean is.

    Attributes:
        se: Its standard error.
        df: The degrees of freedom of that: for independent units, one less than their number.
        skewness: That of the units' contributions, for which the default interval corrects.
        counting: What the units are: ``"rows"``, ``"clusters"``, or a scheme's own word.
    """

    se: float
    df: int
    skewness: float = 0.0
    counting: str = "rows"


class Units(NamedTuple):
    """What the user said about the rows. Each field has an entry for each row, or is None.

    Attributes:
        clusters: Rows that belong together. Its ``codes`` number them, and ``labels`` name them.
        strata: A number for each row, to be spread evenly over folds.
        weights: Weights in the score.
    """

    clusters: Groups | None = None
    strata: Array | None = None
    weights: Array | None = None

    def take(self, rows: Array) -> "Units":
        """The units of some rows."""
        return Units(*(None if each is None else each.take(rows) for each in self))  # type: ignore[arg-type]

    def clustered(self, labels: Array) -> "Units":
        """The same rows, with those of one label as one cluster."""
        codes, distinct = pd.factorize(labels)
        return self._replace(clusters=Groups(codes, pd.Index(distinct)))

    def deviations(self, values: Array, rows: Rows) -> Array:
        """Each row's part in the error of the weighted mean: ``w (value - mean) / sum(w)``."""
        if self.weights is None:
            return (values - values.sum() / len(values)) / len(values)
        weights = self.weights[rows] / self.weights[rows].sum()
        values = np.where(weights > 0, values, 0)  # a row of no weight may have no finite value
        return weights * (values - weights @ values)

    def spread(self, values: Array, rows: Rows) -> Spread | None:
        """The uncertainty of the weighted mean of these rows' values, if units are independent.

        With ``T_g`` the total of the `deviations` in unit ``g`` of ``G``, the standard error is
        ``sqrt(G / (G - 1) * sum(T_g^2))``: for plain rows, their SD over the root of n.
        """
        with np.errstate(all="ignore"):
            totals = self.deviations(values, rows)
            counted = slice(None) if self.weights is None else self.weights[rows] > 0
            totals = totals[counted]
            if self.clusters is not None:
                codes = self.clusters.codes[rows][counted]
                totals = np.bincount(codes, totals)[np.bincount(codes) > 0]
            count, squares = len(totals), totals @ totals
            if count < 2 or not np.isfinite(squares):
                return None
            scaled = totals / np.sqrt(squares)
            skewness = float(np.sqrt(count) * (scaled * scaled) @ scaled) if squares else 0.0
        se = float(np.sqrt(count / (count - 1) * squares))
        return Spread(se, count - 1, skewness, "rows" if self.clusters is None else "clusters")
