"""The picture of a table of best subsets."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from cvkit.kit import new_axes, plot_label

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame, Series

_PLAIN, _BEST = "#4c6a8c", "#d55e00"
_LONGEST_NAME = 44
_CURVE_INCHES, _ROW_INCHES = 2.2, 0.2


def plot_subsets(
    values: Series, included: DataFrame, best_size: int, label: str, by: str, ax: Axes | None
) -> Axes:
    """Draw a criterion's values by size, and under them a dot for each member of each model."""
    # Candidates that are in the most models go on top, and those in none are left out.
    counts = included.sum().sort_values(ascending=False, kind="stable")
    included = included[counts.index[counts > 0]]
    names = [plot_label(name, _LONGEST_NAME) for name in included.columns]
    sizes = values.index.to_numpy()
    grid_inches = _ROW_INCHES * (len(names) + 1)
    if ax is None:
        width = max(4.5, 0.13 * len(sizes)) + 0.075 * max(map(len, names), default=0) + 0.6
        ax = new_axes()
        ax.figure.set(size_inches=(width, _CURVE_INCHES + grid_inches + 1))

    ax.plot(sizes, values, "o-", color=_PLAIN, markersize=4)
    ax.plot([best_size], [values[best_size]], "o", color=_BEST, markersize=8)
    ax.set_title(f"Best subset of each size, by {label}")
    ax.set_ylabel(label)
    ax.locator_params("x", integer=True, min_n_ticks=1)
    ax.tick_params(labelbottom=False)

    grid = _split_off(ax, grid_inches / _CURVE_INCHES)
    models, rows = np.nonzero(included.to_numpy())
    colours = [_BEST if size == best_size else _PLAIN for size in sizes[models]]
    grid.scatter(sizes[models], rows, s=28, c=colours, marker="s", linewidths=0, zorder=2)
    grid.set_yticks(range(len(names)), names, usetex=False, fontsize="small")
    grid.set(ylim=(len(names), -1), xlabel=f"Number of {by}s")
    grid.grid(axis="y", color="0.92")
    for each in (ax, grid):
        each.axvline(best_size, color=_BEST, linewidth=0.8, alpha=0.4, zorder=1)
    return ax


def _split_off(ax: Axes, ratio: float) -> Axes:
    """Give the bottom of the space of ``ax`` to new axes, ``ratio`` times as tall as the rest."""
    place = ax.get_subplotspec()
    if place is None:
        left, bottom, width, height = ax.get_position().bounds
        lower = height * ratio / (1 + ratio)
        ax.set_position((left, bottom + lower, width, height - lower))
        return ax.figure.add_axes((left, bottom, width, lower), sharex=ax)
    cells = place.subgridspec(2, 1, height_ratios=[1, ratio], hspace=0.02)
    ax.set_subplotspec(cells[0])
    return ax.figure.add_subplot(cells[1], sharex=ax)
