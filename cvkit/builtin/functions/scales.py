"""Evidence that a function's fit works on another scale than the data's.

Most fits reproduce the mean response of their training rows, and do better there than that mean.
One that does so only once a common transformation is undone was fitted to transformed values.
"""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd

from cvkit import ModelInfo, note
from cvkit.builtin.functions.checks import blanked, event_or_mean
from cvkit.builtin.functions.recipe import FunctionFit
from cvkit.kit import Array, as_floats, is_numbers

Function = Callable[[Array], Array]
_SCALES: dict[str, tuple[Function, Function]] = {
    "log": (np.log, np.exp),
    "log(1 + y)": (np.log1p, np.expm1),
    "log10": (np.log10, lambda values: 10**values),
    "log2": (np.log2, np.exp2),
    "square root": (np.sqrt, np.square),
    "reciprocal": (np.reciprocal, np.reciprocal),
}
_UNITS = (1e-6, 1e-3, 1e-2, 1e2, 1e3, 1e6)  # such as thousands, or per cent
_FAR_WORSE = 10  # than the mean; even a fit to the 1% quantile is only about 6 times as bad
# Mean errors, in standard deviations of the response.
_SMALL_BIAS = 0.05  # as a forest's is
_NO_BIAS = 1e-4  # as only a fit's own is; a median or a weighted fit is seldom this near by chance
_PREPARE_ALIKE = (
    "return a function of a frame that changes them in the same way, and then predicts."
)


def check_scale(fit: FunctionFit, info: ModelInfo) -> None:
    """Refuse predictions that suit a transformation of the data far better than the data."""
    holds_rows = fit.inner is not None and fit.inner.info.features is None  # and those are checked
    # Only on all its rows has a fit no bias at all.
    frame = blanked(fit, info) if holds_rows else blanked(fit, info, slice(None))
    y, predicted = _pairs(fit, info, frame)
    if len(y) < 10 or not np.ptp(y):
        return
    is_binary, error = set(np.unique(y)) <= {0, 1}, _relative_error(y, predicted)
    is_worse = error > 1 + 1e-6
    is_probability = is_binary and predicted.min() >= 0 and predicted.max() <= 1
    if is_worse and is_probability and _relative_error(y, 1 - predicted) <= 1 + 1e-9:
        other, event = (0, 1) if info.classes is None else info.classes
        raise ValueError(
            f"The function's predictions look like probabilities of {other!r}, but cvkit takes "
            f"them to be those of {event!r}, the second class. Return one minus them, or "
            "return the fit itself."
        )
    if holds_rows or not np.ptp(predicted) or (not is_worse and _bias(y, predicted) < 0.01):
        return
    # A score will do for 'auc', so a binary response's scale is checked with the criterion.
    if not is_binary and (scale := _other_scale(y, predicted, is_worse)):
        raise ValueError(
            f"The function's predictions are not on the scale of the response "
            f"{fit.recipe.response!r}: they look like its {scale}. Transform them back."
        )
    if fit.inner is None:
        return
    if change := _other_columns(fit, info, frame, y, predicted):
        raise ValueError(
            f"The function's fit suits {change} columns, and not the data's own, so it would "
            f"misread held-out rows. Put the scaling in a pipeline; or, for any columns, "
            f"{_PREPARE_ALIKE}"
        )
    if error > _FAR_WORSE and not is_binary:
        note(
            f"On its own training rows, the function's fit has {error:,.0f} times the squared "
            f"error of their mean. If the function changes columns before fitting, "
            f"{_PREPARE_ALIKE}",
            warn=True,
        )


def _pairs(fit: FunctionFit, info: ModelInfo, frame: pd.DataFrame) -> tuple[Array, Array]:
    """The response of the last rows, and the predictions for ``frame``, which holds those rows."""
    column = info.data[fit.recipe.response].iloc[-len(frame) :]
    y = as_floats(column) if info.classes is None else (column == info.classes[1]).to_numpy(float)
    predicted = event_or_mean(fit, frame.copy(), info.kinds[0])
    return y[np.isfinite(predicted)], predicted[np.isfinite(predicted)]


def _relative_error(y: Array, predicted: Array) -> float:
    """The mean squared error, as a share of that of the mean."""
    with np.errstate(all="ignore"):
        return float(np.mean((y - predicted) ** 2) / y.var())


def _bias(y: Array, predicted: Array) -> float:
    return float(abs(np.mean(y - predicted)) / y.std())


def _other_scale(y: Array, predicted: Array, is_worse: bool) -> str | None:
    """A scale on which the predictions are unbiased, and beat the mean.

    Unless they are worse than the mean, and nearly all to one side of the response, only no bias
    at all is evidence: a median of skewed values can be near the mean of their square roots.
    """
    is_centred = abs(predicted.mean()) < 1e-6 * predicted.std()
    if is_worse and is_centred and np.cov(y, predicted)[0, 1] > 0:
        return "centred values"
    is_far_off = is_worse and abs(np.mean(predicted < y) - 0.5) > 0.4
    with np.errstate(all="ignore"):
        trials = [(f"values times {unit:g}", y * unit, predicted) for unit in _UNITS]
        for name, (forward, inverse) in _SCALES.items() if y.min() >= 0 else ():
            trials.append((f"{name} values", forward(y), predicted))  # a transformed response
            trials.append((f"{name} values", y, inverse(predicted)))  # a link's scale
        for name, observed, fitted in trials:
            # The slope rules out predictions that are merely tiny beside a response of mean zero.
            slope = np.cov(observed, fitted)[0, 1] / fitted.var()
            unbiased = _bias(observed, fitted) < (_SMALL_BIAS if is_far_off else _NO_BIAS / 100)
            if unbiased and slope < 5 and np.var(observed - fitted) < observed.var():
                return name
    return None


def _other_columns(
    fit: FunctionFit, info: ModelInfo, frame: pd.DataFrame, y: Array, predicted: Array
) -> str | None:
    """A scaling of an estimator's features that removes its bias, or much of its scatter."""
    assert fit.inner is not None
    names = [n for n in fit.inner.info.features or () if n in frame and is_numbers(frame[n])]
    for change, columns in _rescalings(frame[names].astype(float)) if names else ():
        changed = frame.copy()
        changed[names] = columns
        try:
            observed, fitted = _pairs(fit, info, changed)
        except ValueError:  # it has no use for such values, as when it takes their logs
            continue
        if len(observed) < len(y) or not np.ptp(fitted):
            continue
        scatter, before = (1 - np.corrcoef(y, each)[0, 1] ** 2 for each in (fitted, predicted))
        bias = _bias(y, fitted)
        is_closer = _relative_error(y, fitted) < _relative_error(y, predicted)
        if is_closer and (bias < _NO_BIAS or (bias < _SMALL_BIAS and scatter < 0.7 * before)):
            return change
    return None


def _rescalings(columns: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    centred, lowest = columns - columns.mean(), columns.min()
    yield "standardised", centred / columns.std(ddof=0).replace(0, 1)
    yield "centred", centred
    yield "min-max scaled", (columns - lowest) / (columns.max() - lowest).replace(0, 1)
