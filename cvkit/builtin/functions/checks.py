"""Evidence that a function's fit predicts the wrong thing, from its predictions alone."""

import numpy as np
import pandas as pd

from cvkit import ModelInfo, PredictionKind
from cvkit.builtin.functions.recipe import FunctionFit, WrongLength
from cvkit.kit import Array, Effects, collecting, listing

SAMPLE = 2000  # rows; a run of them, as a forecaster may need


def event_or_mean(fit: FunctionFit, frame: pd.DataFrame, kind: str) -> Array:
    with collecting():
        values = fit.predict_frame(frame, PredictionKind.of(kind), Effects())
    return values if values.ndim == 1 else values[:, -1]


def blanked(fit: FunctionFit, info: ModelInfo, rows: slice = slice(-SAMPLE, None)) -> pd.DataFrame:
    """Some rows, without their response."""
    frame = fit.recipe.frame(info.data.iloc[rows])
    frame[fit.recipe.response] = np.nan
    return frame


def check_response_unread(fit: FunctionFit, info: ModelInfo) -> None:
    """Refuse a fit that has the response among its predictors."""
    kind = info.kinds[0]
    seeing = event_or_mean(fit, fit.recipe.frame(info.data.iloc[-SAMPLE:]), kind)
    refusal = ValueError(
        f"The function's fit needs the response {fit.recipe.response!r} in order to predict it. "
        "Leave that column out of the predictors."
    )
    try:
        blind = event_or_mean(fit, blanked(fit, info), kind)
    except ValueError as error:
        raise refusal from error
    if np.allclose(seeing, blind, equal_nan=True):
        return
    # A fit that predicts at random differs from itself too.
    if np.allclose(blind, event_or_mean(fit, blanked(fit, info), kind), equal_nan=True):
        raise refusal


def check_row_order(fit: FunctionFit, info: ModelInfo) -> None:
    """Refuse a predictor that sorts its rows, as a merge or a groupby may.

    Two halves of a frame then get the same predictions as the whole, but in another order.
    """
    frame = blanked(fit, info)
    whole, half = event_or_mean(fit, frame.copy(), info.kinds[0]), len(frame) // 2
    try:
        halves = [event_or_mean(fit, p.copy(), info.kinds[0]) for p in (frame[:half], frame[half:])]
    except WrongLength:  # such as the fitted values, which two equal folds would not expose
        raise
    except Exception:  # a forecaster need not predict just any run of rows
        return
    joined, tolerance = np.concatenate(halves), 1e-6 * np.ptp(whole)
    if abs(np.sort(joined) - np.sort(whole)).max() < tolerance < abs(joined - whole).max():
        raise ValueError(
            "The predictor returns its predictions in another order than the rows that it is "
            "given, as after a sort, a merge or a groupby. Keep the rows' order, or return a "
            "Series with their index."
        )


def check_class_order(fit: FunctionFit, info: ModelInfo) -> None:
    """Refuse columns of probabilities that beat the classes' shares only when rearranged."""
    classes = fit.recipe.classes
    assert classes is not None
    if fit.inner is not None:  # its plugin names the columns
        return
    from scipy.optimize import linear_sum_assignment

    with collecting():
        table = fit.predict_frame(blanked(fit, info), PredictionKind.of("probability"), Effects())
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
