"""Evidence from the rows that a function's fit holds: another response, columns or rows."""

import numpy as np
import pandas as pd

from cvkit.builtin.functions.checks import SAMPLE, event_or_mean
from cvkit.builtin.functions.recipe import FunctionFit
from cvkit.kit import Array, as_floats, is_numbers, listing


def _places(fit: FunctionFit, data: pd.DataFrame) -> Array:
    """Where each of the inner fit's rows seems to be in ``data``, or else -1."""
    assert fit.inner is not None
    inner, labels = fit.inner, fit.recipe.index[data.index]
    # A column of measurements tells rows apart even after reset_index.
    for name in inner.frame.columns.intersection(data.columns):
        if data[name].dtype == float and (key := pd.Index(data[name])).is_unique:
            places = key.get_indexer(inner.frame[name])
            if places.min() >= 0:
                return places
    first = np.flatnonzero(~labels.duplicated())
    places = np.append(first, -1)[labels[first].get_indexer(inner.index)]
    if (places < 0).all() and inner.n == len(data):  # a fit to bare arrays has only positions
        return np.arange(inner.n)
    return places


def _are_coded_alike(one: Array, other: Array) -> bool:
    return np.array_equal(pd.factorize(one)[0], pd.factorize(other)[0])


def _counterparts(fit: FunctionFit, data: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame] | None:
    """The inner fit's rows that are also among ``data``, and those rows; None if unknown."""
    assert fit.inner is not None
    inner, recipe, places = fit.inner, fit.recipe, _places(fit, data)
    kept = np.flatnonzero(places >= 0)
    if not len(kept):
        return None
    theirs = inner.frame.take(kept)
    ours = data.set_axis(recipe.index[data.index]).take(places[kept])
    # The labels may be new ones, after reset_index. If so, the responses do not line up.
    values = inner.response.values[kept].reshape(len(kept), -1)[:, 0]
    column = ours[recipe.response_columns[0]]
    same = _are_coded_alike(values, column.to_numpy())
    same = same and (len(np.unique(values)) <= 20 or _are_equal(values, column))
    return (theirs, ours) if same else None


def _are_equal(values: Array, column: pd.Series) -> bool:
    """Whether they agree to single precision. Labels agree with any numbers that code them."""
    return not is_numbers(column) or np.allclose(values, as_floats(column), rtol=1e-6, atol=0)


def is_external(fit: FunctionFit, data: pd.DataFrame) -> bool:
    """Whether the fit was made from other data, which lacks most of these rows."""
    assert fit.inner is not None
    if _counterparts(fit, data) is not None:
        return False
    shared = fit.inner.frame.select_dtypes("number").columns.intersection(data.columns)
    if not len(shared):
        return False
    ours, theirs = (
        pd.util.hash_pandas_object(each[shared], index=False) for each in (data, fit.inner.frame)
    )
    return bool(ours.isin(theirs).mean() < 0.5)


def check_response(fit: FunctionFit, data: pd.DataFrame) -> None:
    """Refuse a fit of another variable than the response, or of a transformation of it."""
    assert fit.inner is not None
    if not _has_same_response(fit, data):
        raise ValueError(
            f"The function's fit predicts {fit.inner.response.name}, whose values are not on the "
            f"scale of the response {fit.recipe.response!r}. Return a function of a frame that "
            "predicts on that scale."
        )


def _has_same_response(fit: FunctionFit, data: pd.DataFrame) -> bool:
    assert fit.inner is not None
    response, recipe = fit.inner.response, fit.recipe
    if recipe.own_response is not None:
        return response.types[0] == recipe.own_response.types[0]
    column, places = data[recipe.response], _places(fit, data)
    paired = column.take(places[places >= 0])
    is_other_column = response.name != recipe.response and response.name in data.columns
    if is_other_column and not _are_coded_alike(data[response.name].to_numpy(), column.to_numpy()):
        return False
    if recipe.classes is not None:  # it may have coded the labels as numbers
        return "binary" in response.types or "classes" in response.types
    labels = pd.Series(getattr(response, "labels", np.nan))
    if response.classes is not None or response.values.ndim > 1:
        return bool(labels.isin(column.astype(labels.dtype, errors="ignore")).mean() >= 0.5)
    theirs, ours = response.values, as_floats(column)
    if _is_transformation(theirs[places >= 0], as_floats(paired)):
        return False
    if pd.Series(theirs).isin(ours).mean() >= 0.5:
        return True
    # Other rows, or rounded values, keep the response's name, and roughly its centre and spread.
    return bool(
        response.name == recipe.response
        and abs(theirs.mean() - ours.mean()) < ours.std()
        and ours.std() / 3 < theirs.std() < 3 * ours.std()
    )


def _is_transformation(theirs: Array, ours: Array) -> bool:
    """Whether three or more values were changed one to one, and in order. Clipping merges some."""
    if not _are_coded_alike(theirs, ours) or len(np.unique(ours)) < 3:
        return False
    steps = np.diff(theirs[ours.argsort()])
    in_order = (steps >= 0).all() or (steps <= 0).all()
    # Rounding moves no value by more than a small part of the spread.
    return bool(in_order and abs(theirs - ours).max() > 0.05 * ours.std())


def check_columns_untouched(fit: FunctionFit, data: pd.DataFrame) -> None:
    """Refuse a fit whose columns the function changed, as held-out rows would come unchanged."""
    assert fit.inner is not None
    found = _counterparts(fit, data)
    if found is None or len(found[0]) < 10:
        return
    theirs, ours = (each.iloc[:SAMPLE] for each in found)
    shared = theirs.columns.intersection(ours.columns).difference(fit.recipe.response_columns)
    changed = [name for name in shared if not _is_alike(theirs[name], ours[name])]
    if not changed:
        return
    kind = fit.inner.response.main_kind
    as_given = theirs.assign(**{name: ours[name].array for name in changed})
    own, raw = (event_or_mean(fit, each, kind) for each in (theirs, as_given))
    # Filling gaps, or clipping outliers, in the training rows alone changes only some.
    if np.nanmedian(abs(own - raw)) > 0.01 * np.nanstd(own):
        raise ValueError(
            f"The function's fit was made from other values of the columns {listing(changed)} "
            "than the data has, so it would misread held-out rows. Return a function of a frame "
            "that prepares those columns in the same way, and then predicts."
        )


def _is_alike(theirs: pd.Series, ours: pd.Series) -> bool:
    """Whether a column is the data's own, or that plus noise, as in augmenting training rows."""
    if theirs.array.equals(ours.array):
        return True
    if not (is_numbers(theirs) and is_numbers(ours)):
        return False
    noise, values = as_floats(theirs) - as_floats(ours), as_floats(ours)
    if not (np.isfinite(noise).all() and np.ptp(values) and len(np.unique(noise)) == len(noise)):
        return False
    # Noise has a mean of zero and no trend, within four standard errors; a transformation does not.
    evidence = noise.mean() / noise.std(), np.corrcoef(noise, values)[0, 1]
    return bool(max(map(abs, evidence)) < min(0.5, 4 / np.sqrt(len(noise))))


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
    if (same_rows and count >= 8) or (count and same_fit and recipe.full_estimates is not None):
        raise ValueError(
            f"The function's fit holds {count:,} of the held-out rows, so it was not fitted to "
            "just the training rows. Fit the frame that the function is given."
        )
