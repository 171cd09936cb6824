"""Checks of refitting and predicting."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from cvkit.common.arrays import Array
from cvkit.common.frames import as_floats, is_numbers
from cvkit.contract.kinds import MEAN, PROBABILITY
from cvkit.contract.response import NumericResponse
from cvkit.matrix.fit import MatrixFit
from cvkit.testing.trial import Trial


def inputs_unchanged(trial: Trial) -> Iterator[str]:
    model, kind = trial.model, trial.kinds[0]
    before, template = trial.predict(model.data.copy(), kind), _fingerprint(model.template)
    frame = model.data.take(trial.folds.train(0))
    untouched = frame.copy()
    model.predict(model.binding.refit(model.template, frame, model.info.formula), frame, kind)
    if not frame.equals(untouched):
        yield "the frame was changed"
    if _fingerprint(model.template) != template:
        yield "the model was changed"
    yield from trial.gap(trial.predict(model.data.copy(), kind), before, "the model's prediction")


def probabilities(trial: Trial) -> Iterator[str]:
    for on in (trial.whole, trial.on(trial.folds.train(0))) if PROBABILITY in trial.kinds else ():
        table = on.predict(PROBABILITY)
        if not table.min() >= 0:
            yield f"a probability is {table.min():.3g}"
        yield from trial.gap(table.sum(axis=1), np.ones(len(table)), "their sum", 1e-6)


def all_rows(trial: Trial) -> Iterator[str]:
    model, kind = trial.model, trial.kinds[0]
    refitted = trial.on(np.arange(model.n))
    for each in trial.kinds:
        yield from trial.gap(refitted.predict(each), trial.whole.predict(each), f"the {each}")
    # In another order, each row must still have its own weight. Groups keep their inner order.
    order = trial.shuffled
    for name in model.data.columns.intersection(list(model.info.groups[:1])):
        codes = pd.factorize(model.data[name])[0]
        order = (-codes).argsort(kind="stable")
    # An estimator that tunes itself may split its rows by their order.
    in_any_order = order is not trial.shuffled or not model.info.groups
    if in_any_order and model.info.independent and model.info.features is None:
        what = f"with its rows in another order, the {kind}"
        yield from trial.gap(trial.on(order).predict(kind), refitted.predict(kind), what, 1e-4)


def _on_subsets(trial: Trial, subsets: list[Array]) -> Iterator[str]:
    data = trial.model.data
    for kind in trial.kinds:
        every = trial.predict(data.copy(), kind)
        for rows in subsets:
            mixed = every.copy()
            mixed[rows] = trial.predict(data.take(rows), kind)
            yield from trial.gap(mixed, every, f"the {kind}")


def order(trial: Trial) -> Iterator[str]:
    return _on_subsets(trial, [trial.shuffled])


def other_rows(trial: Trial) -> Iterator[str]:
    return _on_subsets(trial, [trial.folds.test(0), *trial.shuffled[:3, None]])


def _response_columns(trial: Trial) -> list[Any]:
    """The columns that are the response, or a part of it."""
    response, data = trial.model.response, trial.model.data
    values = response.labels if isinstance(response, NumericResponse) else response.values
    parts = [pd.Series(part).astype(object) for part in values.reshape(len(data), -1).T]
    parts = [part for part in parts if part.nunique() > 1]
    return [
        name
        for name, column in data.items()
        if name == response.name or any(column.astype(object).equals(part) for part in parts[:2])
    ]


def response_unread(trial: Trial) -> Iterator[str]:
    data = trial.model.data
    for column in _response_columns(trial):
        scrambled = data.copy()
        scrambled[column] = data[column].array.take(trial.shuffled)
        for kind in (each for each in trial.kinds if not each.reads_response):
            got = trial.predict(scrambled, kind, (column,))
            yield from trial.gap(got, trial.predict(data.copy(), kind), f"the {kind}")


def own_response(trial: Trial) -> Iterator[str]:
    response, data = trial.model.response, trial.model.data
    if not isinstance(response, NumericResponse):
        return
    labels = pd.Series(response.labels).astype(object)
    alike = [
        n
        for n, c in data.items()
        if c.astype(object)
        .value_counts()
        .sort_index(key=_text)
        .equals(labels.value_counts().sort_index(key=_text))
    ]
    if alike and not any(data[name].astype(object).equals(labels) for name in alike):
        yield f"the response has the values of the column {alike[0]!r}, in another order"
    if "classes" not in response.types and trial.model.source_of(MEAN):
        fitted = trial.whole.predict(MEAN)
        if (
            np.ptp(fitted) > 1e-9 * abs(fitted).max()
            and np.corrcoef(fitted, response.values)[0, 1] < -0.1
        ):
            yield "the fit's own predictions fall as the response rises"


def _text(index: pd.Index) -> pd.Index:
    return index.astype(str)


def own_rows(trial: Trial) -> Iterator[str]:
    model, kind = trial.model, trial.kinds[0]
    folds, full = [trial.on(trial.folds.train(j)) for j in (0, 1)], trial.whole.predict(kind)
    learns = model.info.n_parameters != 0 and len(np.unique(full)) > 2
    if learns and all(np.array_equal(each.predict(kind), full) for each in folds):
        yield "a fit to some of the rows predicts just as the fit to all of them does"
    fit = folds[0].fit
    if isinstance(fit, MatrixFit):  # it holds the design of all rows, and learns from its own
        return
    of_all, of_training = (
        _statistics(each.data, model.response.values[each.positions])
        for each in (trial.whole, folds[0])
    )
    held = _numbers_in(fit, min(model.n // 2, 100), depth=3)
    for name, value in of_all.items():
        differs = not np.isclose(value, list(of_training.values()), 1e-9, 0).any()
        if differs and value != round(value, 2) and np.isclose(held, value, 1e-12, 0).any():
            yield f"a fit to some of the rows holds the {name} of all rows"


def _statistics(data: pd.DataFrame, y: Array) -> dict[str, float]:
    """What an encoding might learn from a frame."""
    found: dict[str, float] = {}
    for name, column in data.items():
        if is_numbers(column):
            values = as_floats(column.dropna())
            found |= {f"mean of {name}": values.mean(), f"sample SD of {name}": values.std(ddof=1)}
            found[f"SD of {name}"] = values.std()
            for q in (0, 1 / 4, 1 / 3, 1 / 2, 2 / 3, 3 / 4, 1):
                found[f"{q:.0%} quantile of {name}"] = np.quantile(values, q)
        if y.ndim == 1 and column.nunique() <= 50:
            means = pd.Series(y).groupby(column.to_numpy()).mean()
            found |= {f"mean response at {name} = {level}": mean for level, mean in means.items()}
    return found


def _numbers_in(thing: Any, most: int, depth: int) -> list[float]:
    """The floats that an object holds, apart from tables of data."""
    if isinstance(thing, float | np.ndarray | pd.Series | pd.DataFrame):
        values = np.asarray(thing)
        return values.ravel().tolist() if values.dtype.kind == "f" and values.size <= most else []
    if not depth or callable(thing):
        return []
    parts = thing if isinstance(thing, list | tuple) else None
    if parts is None:
        parts = list(
            (thing if isinstance(thing, Mapping) else getattr(thing, "__dict__", {})).values()
        )
    return [number for part in parts[:most] for number in _numbers_in(part, most, depth - 1)]


def coefficients(trial: Trial) -> Iterator[str]:
    """A coefficient that is the slope of every prediction on a column must bear its name."""
    data, estimates = trial.model.data, trial.whole.estimates()
    if estimates is None or MEAN not in trial.kinds or isinstance(trial.whole.fit, MatrixFit):
        return
    values, fitted = pd.Series(estimates.coefficients), trial.predict(data.copy(), MEAN)
    for name in values.index.intersection(data.columns).difference(_response_columns(trial)):
        if is_numbers(data[name]):
            raised = data.copy()
            raised[name] = data[name] + 1
            slopes = trial.predict(raised, MEAN, (name,)) - fitted
            matching = [
                other
                for other, value in values.items()
                if value and np.allclose(slopes, value, 1e-6, 0)
            ]
            if matching and name not in matching:
                yield f"the slope on {name!r} is reported under the name {matching[0]!r}"


def _fingerprint(model: Any) -> dict[str, Any]:
    """The model's public numbers and arrays. Caches may come and go under other names."""
    readers: dict[Any, Callable[[Any], Any]] = {
        int | float | str: lambda value: repr(value),
        np.ndarray | pd.Series: lambda value: hashlib.sha1(np.asarray(value).tobytes()).digest(),
    }
    return {
        name: read(value)
        for name, value in getattr(model, "__dict__", {}).items()
        for types, read in readers.items()
        if isinstance(value, types) and not name.startswith("_")
    }
