"""The pictures of a path."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from cvkit.kit import new_axes, plot_label

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame, Index

_PLAIN, _BEST = "#4c6a8c", "0.15"
_MARKS = {"best": ("Best", "-"), "one_se": ("Within one SE", "--")}
_MOST_NAMED = 10


def plot_curve(
    curve: DataFrame, criterion: str, marked: Mapping[str, float], name: str, ax: Axes | None
) -> Axes:
    """Draw the criterion with a band of one standard error, and the model's size along the top."""
    ax = _axes(ax, curve.index)
    penalties, values, errors = curve.index, curve["value"], curve["se"]
    ax.fill_between(penalties, values - errors, values + errors, color=_PLAIN, alpha=0.2, lw=0)
    ax.plot(penalties, values, "o-", color=_PLAIN, markersize=2.5)
    _mark(ax, marked)
    ax.legend(frameon=False)
    ax.set_ylabel(f"Cross-validated {plot_label(criterion)}", usetex=False)
    ax.set_title(f"{name} path")
    ticks = curve.iloc[np.unique(np.linspace(0, len(curve) - 1, 10).round().astype(int))]
    top = ax.secondary_xaxis("top")
    top.set_xticks(ticks.index, ticks["nonzero"].astype(str))
    top.set_xticks([], minor=True)
    top.set_xlabel("Nonzero slopes")
    return ax


def plot_coefficients(
    standardised: DataFrame, marked: Mapping[str, float], name: str, ax: Axes | None
) -> Axes:
    """Draw each slope, and name those that are largest at the best penalty."""
    ax = _axes(ax, standardised.index)
    drawn = standardised.loc[:, (standardised != 0).any()]
    sizes = drawn.loc[marked["best"]].abs() + 1e-9 * drawn.abs().max()  # the second breaks ties
    named = sizes.nlargest(_MOST_NAMED).index
    if len(others := drawn.columns.difference(named)):
        ax.plot(drawn.index, drawn[others], color="0.8", linewidth=0.7)
    lines = [ax.plot(drawn.index, drawn[column])[0] for column in named]
    ax.axhline(0, color="0.3", linewidth=0.6)
    lines += _mark(ax, marked)
    labels = [*map(plot_label, named), *(_MARKS[rule][0] for rule in marked)]
    # Labels are set afterwards, because a legend leaves out those that start with an underscore.
    legend = ax.legend(
        lines, ["-"] * len(lines), loc="upper left", bbox_to_anchor=(1, 1), frameon=False
    )
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=label, fontsize="small", usetex=False)
    ax.set(ylabel="Coefficient of the standardised column", title=f"{name} coefficients")
    return ax


def _axes(ax: Axes | None, penalties: Index) -> Axes:
    ax = new_axes() if ax is None else ax
    if penalties.min() > 0:
        ax.set_xscale("log")
    elif penalties.max() > 0:  # a log scale has no place for zero
        ax.set_xscale("symlog", linthresh=penalties[penalties > 0].min())
    ax.set_xlabel("Penalty")
    return ax


def _mark(ax: Axes, marked: Mapping[str, float]) -> list[Any]:
    return [
        ax.axvline(penalty, color=_BEST, lw=1, label=_MARKS[rule][0], linestyle=_MARKS[rule][1])
        for rule, penalty in marked.items()
    ]
