"""Pictures of results. Each function draws plain numbers on the axes that it is given."""

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from cvkit.common.arrays import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_NAMES = 40
_REFERENCE: dict[str, Any] = {"color": "0.4", "linestyle": "--", "linewidth": 1}


def draw(kind: str, ax: "Axes | None", pictures: Mapping[str, Callable[["Axes"], Any]]) -> "Axes":
    """Draw one of ``pictures``, on a new figure unless ``ax`` is given."""
    if kind not in pictures:
        raise ValueError(
            f"kind={kind!r} is not a plot. Use one of {', '.join(map(repr, pictures))}."
        )
    if ax is not None:
        pictures[kind](ax)
        return ax
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError("Plots need matplotlib. Run: pip install matplotlib") from error
    figure, ax = pyplot.subplots(figsize=(7, 4.2), layout="constrained")
    try:
        pictures[kind](ax)
    except Exception:
        pyplot.close(figure)
        raise
    if (rows := len(ax.get_yticks())) > 16:
        figure.set_figheight(1 + 0.2 * rows)
    return ax


def _plain(name: Any, width: int = 36) -> str:
    """A name that fits, and that matplotlib will not read as mathematics."""
    text = " ".join(str(name).split())
    if len(text) > width:  # names of columns often differ only at the end
        text = f"{text[: width // 2]}…{text[-(width // 2 - 1) :]}"
    return text.replace("$", r"\$")


def _name_rows(ax: "Axes", names: Iterable[Any]) -> None:
    labels = [_plain(name) for name in names]
    ax.set_yticks(range(len(labels)), labels)
    ax.set_ylim(len(labels) - 0.5, -0.5)


def _name_columns(ax: "Axes", names: Iterable[Any]) -> None:
    labels = [_plain(name, 18) for name in names]
    slanted = len(labels) * max(map(len, labels)) > 54
    style: dict[str, Any] = {"rotation": 45, "ha": "right"} if slanted else {}
    ax.set_xticks(range(len(labels)), labels, **style)


def _dots(count: int) -> dict[str, Any]:
    size = float(np.clip(60 / np.sqrt(count), 2, 6))
    alpha = float(np.clip(20 / np.sqrt(count), 0.15, 0.9))
    return {
        "marker": "o",
        "linestyle": "",
        "ms": size,
        "mew": 0,
        "alpha": alpha,
        "rasterized": count > 5000,
    }


def _legend(ax: "Axes") -> None:
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, frameon=False, fontsize="small")


def by_fold(
    ax: "Axes", values: pd.Series, value: float, full: float, confint: tuple[float, float] | None
) -> None:
    """The criterion in each fold or repeat, beside its overall and full-sample values."""
    ax.plot(np.arange(len(values)), values.to_numpy(), **_dots(len(values)))
    ax.axhline(value, color="C1", label="cross-validated")
    ax.axhline(full, label="full sample", **_REFERENCE)
    if confint is not None:
        ax.axhspan(*confint, color="C1", alpha=0.15, linewidth=0, label="interval")
    if len(values) <= 20:
        _name_columns(ax, values.index)
    ax.set_xlabel(_plain(values.index.name or "fold") if len(values) <= 20 else _numbered(values))
    ax.set_ylabel(_plain(values.name))
    _legend(ax)


def _numbered(values: pd.Series) -> str:
    return "repeat" if values.index.name == "repeat" else "fold number"


def coefficients(ax: "Axes", table: pd.DataFrame | None) -> None:
    """Each coefficient in each fold, scaled so that all can share an axis."""
    if table is None:
        raise ValueError("This model reports no coefficients. Try plot('folds').")
    scaled = table / table.abs().mean().replace(0, 1)
    title = "coefficient / its mean absolute value"
    if scaled.shape[1] > _MOST_NAMES:
        title += f"\n(the {_MOST_NAMES} least stable of {scaled.shape[1]:,})"
        scaled = scaled.loc[
            :, scaled.fillna(0).std().rank(ascending=False, method="first") <= _MOST_NAMES
        ]
    rows = np.arange(scaled.shape[1]) + np.linspace(-0.25, 0.25, len(scaled))[:, None]
    ax.plot(scaled.to_numpy().ravel(), rows.ravel(), **_dots(4 * len(scaled)))
    ax.axvline(0, **_REFERENCE)
    _name_rows(ax, scaled.columns)
    ax.grid(axis="y", color="0.92")
    ax.set_xlabel(title)


def predictions(ax: "Axes", observed: Array, predicted: Array, response: str) -> None:
    """Observed against held-out predictions. Zeros and ones are jittered, to show their density."""
    if np.isin(observed, (0, 1)).all():
        observed = observed + np.random.default_rng(0).uniform(-0.06, 0.06, len(observed))
        ax.set_yticks([0, 1])
    ax.plot(predicted, observed, **_dots(len(observed)))
    ax.axline((predicted.mean(),) * 2, slope=1, **_REFERENCE)
    ax.set(xlabel="held-out prediction", ylabel=f"observed {_plain(response)}")


def confusion(ax: "Axes", observed: Array, predicted: Array, classes: pd.Index) -> None:
    """How many rows of each class were predicted as each."""
    size = len(classes)
    counts = np.bincount(observed * size + predicted, minlength=size**2).reshape(size, size)
    ax.imshow(counts, cmap="Blues", vmin=0, aspect="auto")
    for (row, column), count in np.ndenumerate(counts if size <= 15 else []):
        colour = "white" if count > 0.6 * counts.max() else "black"
        ax.text(column, row, f"{count:,}", ha="center", va="center", color=colour)
    _name_rows(ax, classes)
    _name_columns(ax, classes)
    ax.set(xlabel="held-out prediction", ylabel="observed")


def calibration(ax: "Axes", table: pd.DataFrame) -> None:
    """The calibration table, beside the line of perfect calibration."""
    ax.vlines(table["predicted"], table["lower"], table["upper"], alpha=0.5)
    ax.plot(table["predicted"], table["observed"], "o-")
    ax.axline((table["predicted"].mean(),) * 2, slope=1, **_REFERENCE)
    ax.set(xlabel="mean held-out prediction", ylabel="observed mean, with 95% limits")


def frequencies(ax: "Axes", shares: pd.Series | None) -> None:
    """How often each term or model was chosen."""
    if shares is None:
        raise ValueError("Nothing was selected in this run. Pass select= to cvkit.cv.")
    shown = shares.iloc[:_MOST_NAMES]
    ax.barh(range(len(shown)), shown.to_numpy())
    _name_rows(ax, shown.index)
    cut = f" (the first {len(shown)} of {len(shares):,})" * (len(shown) < len(shares))
    ax.set(xlim=(0, 1), xlabel=f"share of folds that chose it{cut}")


def comparison(
    ax: "Axes", table: pd.DataFrame, criterion: str, best: int, threshold: float | None
) -> None:
    """Each model's value with its interval or, failing that, one standard error each way."""
    rows, value = np.arange(len(table)), table["value"].to_numpy()
    if table["lower"].notna().all():
        ax.hlines(rows, table["lower"], table["upper"], alpha=0.6, label="interval")
    elif table["se"].notna().any():
        ax.hlines(rows, value - table["se"], value + table["se"], alpha=0.6, label="± one SE")
    ax.plot(value, rows, "o")
    ax.plot(value[best], best, "o", color="C1", label="best")
    if threshold is not None:
        ax.axvline(threshold, label="one SE from the best", **_REFERENCE)
    _name_rows(ax, table.index)
    ax.grid(axis="y", color="0.92")
    ax.set_xlabel(f"cross-validated {_plain(criterion)}")
    _legend(ax)
