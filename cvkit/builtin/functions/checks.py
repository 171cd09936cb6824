"""Evidence that a function's fit predicts the wrong thing, from its predictions alone."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from cvkit import ModelInfo, PredictionKind, note
from cvkit.builtin.functions.recipe import FunctionFit
from cvkit.kit import Array, Effects, as_floats, collecting, listing

SAMPLE = 2000  # rows; a run of them, as a forecaster may need
Function = Callable[[Array], Array]
_SCALES: dict[str, tuple[Function, Function]] = {
    "log": (np.log, np.exp),
    "log(1 + y)": (np.log1p, np.expm1),
    "log10": (np.log10, lambda values: 10**values),
    "log2": (np.log2, np.exp2),
    "square root": (np.sqrt, np.square),
    "reciprocal": (np.reciprocal, np.reciprocal),
}
_FAR_WORSE = 10  # than the mean; even a fit to the 1% quantile is only about 6 times as bad
_UNITS = (1e-6, 1e-3, 1e-2, 1e2, 1e3, 1e6)  # such as thousands, or per cent


def event_or_mean(fit: FunctionFit, frame: pd.DataFrame, kind: str) -> Array:
    with collecting():
        values = fit.predict_frame(frame, PredictionKind.of(kind), Effects())
    return values if values.ndim == 1 else values[:, -1]


def _blanked(fit: FunctionFit, info: ModelInfo) -> pd.DataFrame:
    """The sample, without its response."""
    frame = fit.recipe.frame(info.data.iloc[-SAMPLE:])
    frame[fit.recipe.response] = np.nan
    return frame


def check_scale(fit: FunctionFit, info: ModelInfo) -> None:
    """Refuse predictions that suit a transformation of the response far better than itself."""
    if info.classes is not None and len(info.classes) != 2:
        _check_class_order(fit, info)
        return
    recipe = fit.recipe
    column = info.data[recipe.response].iloc[-SAMPLE:]
    predicted = event_or_mean(fit, _blanked(fit, info), info.kinds[0])
    y = as_floats(column) if info.classes is None else (column == info.classes[1]).to_numpy(float)
    y, predicted = y[np.isfinite(predicted)], predicted[np.isfinite(predicted)]

    def error(values: Array) -> float:
        """Mean squared error, as a share of that of the mean."""
        with np.errstate(all="ignore"):
            return float(np.mean((y - values) ** 2) / y.var())

    if len(y) < 10 or not error(predicted) > 1 + 1e-6:
        return
    is_binary = set(np.unique(y)) <= {0, 1}
    if is_binary and predicted.min() >= 0 and predicted.max() <= 1:
        if error(1 - predicted) <= 1 + 1e-9:
            other, event = (0, 1) if info.classes is None else info.classes
            raise ValueError(
                f"The function's predictions look like probabilities of {other!r}, but cvkit takes "
                f"them to be those of {event!r}, the second class. Return one minus them, or "
                "return the fit itself."
            )
    elif is_binary or np.ptp(predicted) == 0:
        return  # a score will do for 'auc', and criteria of probabilities check the range
    elif fit.inner is not None and fit.inner.info.features is None:
        return  # the fit holds its response, which has been checked
    elif scale := _other_scale(y, predicted):
        raise ValueError(
            f"The function's predictions are not on the scale of the response {recipe.response!r}: "
            f"they look like its {scale}. Transform them back."
        )
    elif fit.inner is not None and error(predicted) > _FAR_WORSE:
        note(
            f"On its own training rows, the function's fit has {error(predicted):,.0f} times the "
            "squared error of their mean. If the function changes columns before fitting, return "
            "a function of a frame that changes them in the same way, and then predicts.",
            warn=True,
        )


def _other_scale(y: Array, predicted: Array) -> str | None:
    """A scale on which the predictions are unbiased, as a fit's are, and beat the mean."""
    if abs(predicted.mean()) < 1e-6 * predicted.std() and np.cov(y, predicted)[0, 1] > 0:
        return "centred values"
    with np.errstate(all="ignore"):
        trials = [(f"values times {unit:g}", y * unit, predicted) for unit in _UNITS]
        for name, (forward, inverse) in _SCALES.items() if y.min() >= 0 else ():
            trials.append((f"{name} values", forward(y), predicted))  # a transformed response
            trials.append((f"{name} values", y, inverse(predicted)))  # a link's scale
        for name, observed, fitted in trials:
            errors = observed - fitted
            # The slope rules out predictions that are merely tiny beside a response of mean zero.
            slope = np.cov(observed, fitted)[0, 1] / fitted.var()
            unbiased = abs(errors.mean()) < 0.05 * observed.std() and slope < 5
            if unbiased and errors.var() < observed.var():
                return name
    return None


def check_response_unread(fit: FunctionFit, info: ModelInfo) -> None:
    """Refuse a fit that has the response among its predictors."""
    kind = info.kinds[0]
    seeing = event_or_mean(fit, fit.recipe.frame(info.data.iloc[-SAMPLE:]), kind)
    refusal = ValueError(
        f"The function's fit needs the response {fit.recipe.response!r} in order to predict it. "
        "Leave that column out of the predictors."
    )
    try:
        blind = event_or_mean(fit, _blanked(fit, info), kind)
    except ValueError as error:
        raise refusal from error
    if np.allclose(seeing, blind, equal_nan=True):
        return
    # A fit that predicts at random differs from itself too.
    if np.allclose(blind, event_or_mean(fit, _blanked(fit, info), kind), equal_nan=True):
        raise refusal


def check_row_order(fit: FunctionFit, info: ModelInfo) -> None:
    """Refuse a predictor that sorts its rows, as a merge or a groupby may.

    Two halves of a frame then get the same predictions as the whole, but in another order.
    """
    frame = _blanked(fit, info)
    whole, half = event_or_mean(fit, frame.copy(), info.kinds[0]), len(frame) // 2
    try:
        halves = [event_or_mean(fit, p.copy(), info.kinds[0]) for p in (frame[:half], frame[half:])]
    except Exception:  # a forecaster need not predict just any run of rows
        return
    joined, tolerance = np.concatenate(halves), 1e-6 * np.ptp(whole)
    if abs(np.sort(joined) - np.sort(whole)).max() < tolerance < abs(joined - whole).max():
        raise ValueError(
            "The predictor returns its predictions in another order than the rows that it is "
            "given, as after a sort, a merge or a groupby. Keep the rows' order, or return a "
            "Series with their index."
        )


def _check_class_order(fit: FunctionFit, info: ModelInfo) -> None:
    """Refuse columns of probabilities that beat the classes' shares only when rearranged."""
    classes = fit.recipe.classes
    assert classes is not None
    if fit.inner is not None:  # its plugin names the columns
        return
    from scipy.optimize import linear_sum_assignment

    with collecting():
        table = fit.predict_frame(_blanked(fit, info), PredictionKind.of("probability"), Effects())
    codes = classes.get_indexer(info.data[fit.recipe.response].iloc[-SAMPLE:])
    observed = codes[:, None] == np.arange(len(classes))
    if not np.isfinite(table).all():
        return
    order = linear_sum_assignment(observed.T @ table, maximize=True)[1]
    given, rearranged, shares = (
        np.mean((observed - each) ** 2) for each in (table, table[:, order], observed.mean(axis=0))
    )
    if rearranged <= shares * (1 + 1e-9) < given and len(np.unique(table, axis=0)) > 1:
        raise ValueError(
            f"cvkit takes the predictor's columns to be {listing(classes)}, but they look "
            f"like {listing(classes[order.argsort()])}. Return a frame whose columns are "
            "named after the classes, or return the fit itself."
        )
