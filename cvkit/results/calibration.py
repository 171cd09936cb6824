"""The calibration table."""

from statistics import NormalDist

import numpy as np
import pandas as pd

from cvkit.common.arrays import Array
from cvkit.running.options import is_whole


def calibration_table(
    observed: Array, predicted: Array, weights: Array, bins: int, binary: bool
) -> pd.DataFrame:
    """Means within quantile bins of the predictions. Equal predictions share a bin.

    The limits are Wilson's for a binary response, and otherwise normal.
    """
    if not (is_whole(bins) and bins >= 1):
        raise ValueError(f"bins={bins!r} is not a number of bins. Use a whole number from 1 up.")
    observed, predicted, weights = (each[weights > 0] for each in (observed, predicted, weights))
    below = np.sort(predicted).searchsorted(predicted)
    part = np.unique(below * bins // len(predicted), return_inverse=True)[1]
    total = np.bincount(part, weights)

    def means(values: Array) -> Array:
        return np.bincount(part, weights * values) / total

    mean, size = means(observed), total**2 / np.bincount(part, weights**2)
    z = NormalDist().inv_cdf(0.975)
    if binary:
        centre = (mean * size + z**2 / 2) / (size + z**2)
        half = z * np.sqrt(mean * (1 - mean) * size + z**2 / 4) / (size + z**2)
    else:
        with np.errstate(divide="ignore", invalid="ignore"):
            centre, half = mean, z * np.sqrt(means((observed - mean[part]) ** 2) / (size - 1))
    table = {"n": np.bincount(part), "predicted": means(predicted), "observed": mean}
    table |= {"lower": centre - half, "upper": centre + half}
    return pd.DataFrame(table).rename_axis("bin")
