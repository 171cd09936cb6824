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
    ax = new_axes()
    figure: Any = ax.figure
    try:
        pictures[kind](ax)
    except Exception:
        from matplotlib import pyplot

        pyplot.close(figure)
        raise
    if (rows := len(ax.get_yticks())) > 16:
        figure.set_figheight(1 + 0.2 * rows)
    return ax


def new_axes() -> "Axes":
    """The axes of a new figure, in the size that cvkit's plots have."""
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError("Plots need matplotlib. Run: pip install matplotlib") from error
    return pyplot.subplots(figsize=(7, 4.2), layout="constrained")[1]


def plot_label(name: Any, width: int = 36) -> str:
    """A name that fits, and that matplotlib will not read as mathematics."""
    text = " ".join(str(name).split())
    if len(text) > width:  # names of columns often differ only at the end
        text = f"{text[: width // 2]}…{text[-(width // 2 - 1) :]}"
    return text.replace("$", r"\$")


def _name_rows(ax: "Axes", names: Iterable[Any]) -> None:
    labels = [plot_label(name) for name in names]
    ax.set_yticks(range(len(labels)), labels)
    ax.set_ylim(len(labels) - 0.5, -0.5)


def _name_columns(ax: "Axes", names: Iterable[Any], step: int = 1) -> None:
    labels = [plot_label(name, 18) for name in names]
    style: dict[str, Any] = {}
    if len(labels) > min(20, _room_for_names(ax) / 2):
        style = {"rotation": 90, "fontsize": "x-small"}
    elif len(labels) * max(map(len, labels)) > 54:
        style = {"rotation": 45, "ha": "right"}
    ax.set_xticks(step * np.arange(len(labels)), labels, **style)


def _room_for_names(ax: "Axes") -> float:
    """How many upright names fit side by side, at six to the inch."""
    return max(1, 6 * ax.bbox.width / ax.figure.dpi)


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
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=4, frameon=False, fontsize="small")


def by_fold(
    ax: "Axes",
    values: pd.Series,
    value: float,
    full: float | None,
    confint: tuple[float, float] | None,
    label: str | None = None,
) -> None:
    """The criterion in each fold or repeat, beside its overall and full-sample values."""
    ax.plot(np.arange(len(values)), values.to_numpy(), label=label, **_dots(len(values)))
    ax.axhline(value, color="C1", label="estimate")
    if full is not None:
        ax.axhline(full, label="full sample", **_REFERENCE)
    if confint is not None:
        ax.axhspan(*confint, color="C1", alpha=0.15, linewidth=0, label="interval")
    numbered = values.index.equals(pd.RangeIndex(len(values)))
    if len(values) <= 20 or not numbered:
        step = int(np.ceil(len(values) / _room_for_names(ax)))
        _name_columns(ax, values.index[::step].astype(str), step)
    ax.set_xlabel(plot_label(values.index.name or "fold"))
    ax.set_ylabel(plot_label(values.name))
    _legend(ax)


def coefficients(ax: "Axes", scaled: pd.DataFrame) -> None:
    """Each coefficient in each fold, in standard errors."""
    title = "coefficient / its standard error"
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
    ax.set(xlabel="held-out prediction", ylabel=f"observed {plot_label(response)}")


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


def calibration(ax: "Axes", table: pd.DataFrame, curve: pd.DataFrame, predicted: Array) -> None:
    """The smooth curve with its band, the bins, and a rug of the predictions."""
    ax.fill_between(curve["predicted"], curve["lower"], curve["upper"], alpha=0.2, linewidth=0)
    ax.plot(curve["predicted"], curve["observed"], label="smooth, with its band")
    ax.vlines(table["predicted"], table["lower"], table["upper"], color="C1", alpha=0.4)
    ax.plot(table["predicted"], table["observed"], "o", color="C1", ms=4, label="bins")
    ax.axline((table["predicted"].mean(),) * 2, slope=1, label="perfect", **_REFERENCE)
    rug = np.sort(predicted)[:: len(predicted) // 1000 + 1]
    ax.vlines(rug, 0, 0.03, "0.2", alpha=0.25, linewidth=0.6, transform=ax.get_xaxis_transform())
    ax.set(xlabel="held-out prediction", ylabel="observed mean")
    # One scale on both axes puts the line of perfect calibration from corner to corner.
    limits = [*ax.get_xlim(), *ax.get_ylim()]
    ax.set(xlim=(min(limits), max(limits)), ylim=(min(limits), max(limits)))
    _legend(ax)


def decision(ax: "Axes", table: pd.DataFrame) -> None:
    """Each model's net benefit, up to where none has any. The last two columns are all and none."""
    thresholds, models = table.index.to_numpy(), table.iloc[:, :-2]
    lines = [ax.plot(thresholds, benefit.to_numpy())[0] for _, benefit in models.items()]
    lines += ax.plot(thresholds, table.iloc[:, -2].to_numpy(), **_REFERENCE)
    lines.append(ax.axhline(0, color="0.2", linewidth=1))
    top = max(table.to_numpy().max(), 1e-3)
    useful = thresholds[(models > top / 50).any(axis=1)].max(initial=0.05)
    ax.set(xlim=(0, min(1, useful + 0.1)), ylim=(-0.15 * top, 1.1 * top))
    ax.set(xlabel="threshold probability", ylabel="net benefit")
    labels = [*map(plot_label, models.columns), "act on all", "act on none"]
    ax.legend(lines, labels, frameon=False, fontsize="small")


def instability(ax: "Axes", fitted: Array, differences: Array) -> None:
    """How far each row's prediction moves between resamples, against the final prediction."""
    ax.plot(fitted, differences, **_dots(len(fitted)))
    ax.axhline(differences.mean(), label="mean", **_REFERENCE)
    ax.set(xlabel="final model's prediction", ylabel="mean absolute difference in resamples")
    ax.set_ylim(bottom=0)
    _legend(ax)


def forest(ax: "Axes", table: pd.DataFrame, pooled: pd.Series, criterion: str) -> None:
    """Each group's value and interval, and below them a diamond for the pooled value."""
    rows, last = np.arange(len(table)), len(table)
    ax.hlines(rows, table["lower"], table["upper"], alpha=0.7)
    ax.scatter(table["value"], rows, 10 + 50 * table["n"] / table["n"].max(), marker="s", zorder=3)
    ax.hlines(last, pooled["new_lower"], pooled["new_upper"], "C1", alpha=0.5, label="a new group")
    corners = pooled[["lower", "value", "upper", "value"]]
    ax.fill(corners, last + np.array([0, -0.3, 0, 0.3]), color="C1", label="pooled")
    ax.axvline(pooled["value"], **_REFERENCE)
    _name_rows(ax, [*(f"{name} (n = {n:,})" for name, n in table["n"].items()), "Pooled"])
    ax.set_xlabel(plot_label(criterion))
    _legend(ax)


def frequencies(ax: "Axes", shares: pd.Series | None) -> None:
    """How often each term or model was chosen."""
    if shares is None:
        raise ValueError("Nothing was selected in this run. Pass select= to cvkit.cv.")
    shown = shares.iloc[:_MOST_NAMES]
    ax.barh(range(len(shown)), shown.to_numpy())
    _name_rows(ax, shown.index)
    cut = f" (the first {len(shown)} of {len(shares):,})" if len(shown) < len(shares) else ""
    ax.set(xlim=(0, 1), xlabel=f"share of training sets that chose it{cut}")


def _models(ax: "Axes", table: pd.DataFrame, best: int) -> None:
    """Each row's value with its interval or, failing that, one standard error each way."""
    rows, value = np.arange(len(table)), table["value"].to_numpy()
    if table["lower"].notna().any():
        ax.hlines(rows, table["lower"], table["upper"], alpha=0.6, label="interval")
    if (lacking := table["lower"].isna() & (table["se"] > 0)).any():
        se = table["se"].where(lacking)
        ax.hlines(rows, value - se, value + se, "C2", alpha=0.6, label="± one SE")
    ax.plot(value, rows, "o")
    ax.plot(value[best], best, "o", color="C1", label="best")
    ax.grid(axis="y", color="0.92")


def differences(
    ax: "Axes", table: pd.DataFrame, own: pd.Series, criterion: str, reference: Any, best: int
) -> None:
    """Each model's paired difference from the reference. Its own value follows its name."""
    _models(ax, table, best)
    ax.axvline(0, **_REFERENCE)
    _name_rows(ax, [f"{name} ({value:.4g})" for name, value in own.items()])
    ax.set_xlabel(f"{plot_label(criterion)}, less that of {plot_label(reference)} (paired)")
    _legend(ax)


def values(
    ax: "Axes", table: pd.DataFrame, criterion: str, best: int, threshold: float | None
) -> None:
    """Each model's own value."""
    _models(ax, table, best)
    if threshold is not None:
        ax.axvline(threshold, label="one SE from the best", **_REFERENCE)
    _name_rows(ax, table.index)
    ax.set_xlabel(f"cross-validated {plot_label(criterion)}")
    _legend(ax)
