"""Evidence that a function's fit predicts the wrong thing, or has seen held-out rows."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from cvkit import ModelInfo, PredictionKind
from cvkit.builtin.functions.recipe import FunctionFit
from cvkit.kit import Array, Effects, as_floats, collecting, listing

_SAMPLE = 2000  # rows; a run of them, as a forecaster may need
Function = Callable[[Array], Array]
_SCALES: dict[str, tuple[Function, Function]] = {
    "log": (np.log, np.exp),
    "log(1 + y)": (np.log1p, np.expm1),
    "log10": (np.log10, lambda values: 10**values),
    "square root": (np.sqrt, np.square),
}


def _event_or_mean(fit: FunctionFit, frame: pd.DataFrame, kind: str) -> Array:
    with collecting():
        values = fit.predict_frame(frame, PredictionKind.of(kind), Effects())
    return values if values.ndim == 1 else values[:, -1]


def check_scale(fit: FunctionFit, info: ModelInfo) -> None:
    """Refuse predictions that suit a transformation of the response far better than itself."""
    recipe, data = fit.recipe, info.data.iloc[-_SAMPLE:]
    if info.classes is not None and len(info.classes) != 2:
        return
    column, frame = data[recipe.response], recipe.frame(data)
    frame[recipe.response] = np.nan
    predicted = _event_or_mean(fit, frame, info.kinds[0])
    y = as_floats(column) if info.classes is None else (column == info.classes[1]).to_numpy(float)
    y, predicted = y[np.isfinite(predicted)], predicted[np.isfinite(predicted)]

    def error(values: Array) -> float:
        """Mean squared error, as a share of that of the mean."""
        with np.errstate(all="ignore"):
            return float(np.mean((y - values) ** 2) / y.var())

    if len(y) < 10 or not error(predicted) > 1 + 1e-6:
        return
    if set(np.unique(y)) <= {0, 1}:
        if predicted.min() >= 0 and predicted.max() <= 1 and error(1 - predicted) <= 1 + 1e-9:
            other, event = (0, 1) if info.classes is None else info.classes
            raise ValueError(
                f"The function's predictions look like probabilities of {other!r}, but cvkit takes "
                f"them to be those of {event!r}, the second class. Return one minus them, or "
                "return the fit itself."
            )
    elif np.ptp(predicted) > 0 and (scale := _other_scale(y, predicted)):
        raise ValueError(
            f"The function's predictions are not on the scale of the response {recipe.response!r}: "
            f"they look like its {scale} values. Transform them back."
        )


def _other_scale(y: Array, predicted: Array) -> str | None:
    """A scale on which the predictions are unbiased, as a fit's are, and beat the mean."""
    if abs(predicted.mean()) < 1e-6 * predicted.std() and np.cov(y, predicted)[0, 1] > 0:
        return "centred"
    with np.errstate(all="ignore"):
        for name, (forward, inverse) in _SCALES.items() if y.min() >= 0 else ():
            # The first pair is a fit to a transformed response; the second, a link's scale.
            for observed, fitted in [(forward(y), predicted), (y, inverse(predicted))]:
                errors = observed - fitted
                if abs(errors.mean()) < 0.05 * observed.std() and errors.var() < observed.var():
                    return name
    return None


def _counterparts(fit: FunctionFit, data: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame] | None:
    """The inner fit's rows that are also among ``data``, and those rows; None if unknown."""
    assert fit.inner is not None
    inner, recipe = fit.inner, fit.recipe
    given = data.set_axis(recipe.index[data.index])
    given = given[~given.index.duplicated()]
    places = given.index.get_indexer(inner.index)
    if (places < 0).all() and inner.n == len(data):  # a fit to bare arrays has only positions
        places = np.arange(inner.n)
    kept = np.flatnonzero(places >= 0)
    theirs, ours = inner.frame.take(kept), given.take(places[kept])
    # The labels may be new ones, after reset_index. If so, the responses do not line up.
    values = inner.response.values[kept].reshape(len(kept), -1)[:, 0]
    column = ours[recipe.response_columns[0]]
    same = np.array_equal(pd.factorize(values)[0], pd.factorize(column)[0])
    same = same and (len(np.unique(values)) <= 20 or np.allclose(values, as_floats(column)))
    return (theirs, ours) if same and len(kept) else None


def check_columns_untouched(fit: FunctionFit, data: pd.DataFrame) -> None:
    """Refuse a fit whose columns the function changed, as held-out rows would come unchanged."""
    assert fit.inner is not None
    found = _counterparts(fit, data)
    if found is None or len(found[0]) < 10:
        return
    theirs, ours = (each.iloc[:_SAMPLE] for each in found)
    shared = theirs.columns.intersection(ours.columns).difference(fit.recipe.response_columns)
    changed = [name for name in shared if not theirs[name].array.equals(ours[name].array)]
    if not changed:
        return
    kind = fit.inner.response.main_kind
    as_given = theirs.assign(**{name: ours[name].array for name in changed})
    own, raw = (_event_or_mean(fit, each, kind) for each in (theirs, as_given))
    # Filling gaps, or clipping outliers, in the training rows alone changes only some.
    if np.nanmedian(abs(own - raw)) > 0.01 * np.nanstd(own):
        raise ValueError(
            f"The function's fit was made from other values of the columns {listing(changed)} "
            "than the data has, so it would misread held-out rows. Return a function of a frame "
            "that prepares those columns in the same way, and then predicts."
        )


def check_rows_withheld(fit: FunctionFit, data: pd.DataFrame) -> None:
    """Refuse a fit that holds rows which the function was not given."""
    inner, recipe = fit.inner, fit.recipe
    if inner is None or len(data) == len(recipe.data) == len(data.index.unique()):
        return
    withheld = recipe.index.delete(data.index.to_numpy())
    if not withheld.isin(inner.index).any() or (found := _counterparts(fit, recipe.data)) is None:
        return
    theirs, ours = found
    count = withheld.isin(ours.index).sum()
    shared = theirs.columns.intersection(ours.columns).difference(recipe.response_columns)
    same_rows = all(theirs[name].array.equals(ours[name].array) for name in shared)
    # A few rows of whole numbers may agree by chance, under new labels; the same fit cannot.
    same_fit = np.array_equal(fit.coefficients(), recipe.full_estimates)  # type: ignore[arg-type]
    if (same_rows and count >= 8) or (same_fit and recipe.full_estimates is not None):
        raise ValueError(
            f"The function's fit holds {count:,} of the held-out rows, so it was not fitted to "
            "just the training rows. Fit the frame that the function is given."
        )
