"""A matrix model's fit, as it stands, on the rows of another frame."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from cvkit.common.arrays import Array
from cvkit.common.frames import Sample, as_floats, is_numbers, unknown_column
from cvkit.common.notes import counted
from cvkit.contract.description import Effects, Estimates, ModelInfo
from cvkit.contract.kinds import Kind
from cvkit.formulas import engines, syntax
from cvkit.formulas.variables import unwrapped
from cvkit.matrix.estimator import Estimator
from cvkit.matrix.fit import MatrixFit

_NEEDED = ("offset", "exog_infl", "exog_precision")  # cases that `for_new` takes
_WEIGHTS = ("frequencies", "precision", "trials", "weights")
_FORMS: tuple[Callable[[Array], Array], ...] = (np.positive, np.log, np.reciprocal)

Recipe = tuple[tuple[Any, Callable[[Array], Array]], ...]  # a sum of functions of columns


@dataclass(frozen=True, eq=False)
class FitOnNewRows:
    """Serves `MatrixPlugin` as both template and fit."""

    fit: MatrixFit
    estimator: Estimator
    labels: Any

    def response(self, data: pd.DataFrame) -> Any:
        return self.labels

    def predict_frame(
        self, frame: pd.DataFrame, kind: Kind, effects: Effects, edited: Any
    ) -> Array:
        return self.fit.predict_cases(
            frame, self.estimator.take(frame.index.to_numpy()), kind, effects
        )

    def estimates(self) -> Estimates:
        return self.fit.estimates()


def describe_on_rows(info: ModelInfo, frame: pd.DataFrame, response: Any) -> ModelInfo:
    """See `ModelInfo.on_rows`. Offsets and weights are traced to the columns they came from."""
    if info.standalone is None:
        raise ValueError(f"This {info.name} cannot predict new rows. Pass a function that does.")
    fit: MatrixFit = info.standalone()
    predictors, estimator = fit.specification.predictors, fit.specification.estimator
    source = info.data if info.source is None else info.source
    trained = source if info.rows is None else source.take(info.rows)
    recipes = {
        name: _recipes(estimator.cases[name], trained)
        for name in estimator.cases.keys() & {*_NEEDED, *_WEIGHTS}
    }
    codes = syntax.split(fit.specification.response, "+") if response is None else []
    if response is not None or fit.specification.response in predictors.sample.source.columns:
        codes, response = [], fit.specification.response if response is None else response
    sides = [engines.expression(code, predictors.sample) for code in codes]

    needed = [
        column
        for factor in predictors.layout.factors.values()
        for column in factor.expression.columns
    ]
    needed += [column for side in sides for column in side.columns] if sides else [response]
    needed += [c for name in _NEEDED for recipe in recipes.get(name) or () for c, _ in recipe]
    for column in needed:
        if column not in frame.columns:
            raise unknown_column(column, frame, "The model")
    sample = Sample.of(
        frame, np.flatnonzero(frame[list(dict.fromkeys(needed))].notna().all(axis=1))
    )
    if not len(sample.data):
        raise ValueError(
            "No new row has all of the model's columns. Fill in or drop what is missing."
        )

    for column in dict.fromkeys(needed):
        if column in trained.columns and column != response:
            _check_numbers(sample.data[column], trained[column])

    cases = {name: _evaluated(each, sample.data) for name, each in recipes.items()}
    for name in cases.keys() & set(_NEEDED):
        if cases[name] is None:
            raise ValueError(
                f"The model's {name} is not a column of the frame that it was fitted to, or a "
                "column's log, so it cannot be made for new rows. Pass a function that predicts "
                "them, with response=."
            )
    values = [
        unwrapped(side.evaluate(sample.data, side.learn_from_source(predictors.sample), True))
        for side in sides
    ]
    labels = values[0] if values else sample.data[response]
    if len(values) == 2:  # successes and failures
        cases["trials"] = as_floats(values[0]) + as_floats(values[1])
        labels = as_floats(values[0]) / cases["trials"]
    new = estimator.for_new(sample.data, **{n: cases[n] for n in cases.keys() & set(_NEEDED)})
    known = {name: each for name, each in cases.items() if name in _WEIGHTS and each is not None}
    y = _coded(labels, fit.specification.classes, fit.specification.response)
    if info.predicts_probability and (outside := (y < 0) | (y > 1)).any():
        raise ValueError(
            f"The model predicts a probability, but {fit.specification.response} is "
            f"{y[outside][0]:g} in some new rows. Code it as the model's was, from 0 to 1."
        )
    on_rows = FitOnNewRows(fit, replace(new, cases={**known, **new.cases, "y": y}), labels)
    data, name = sample.data, fit.specification.response
    if info.classes is not None and name in data.columns and name in trained.columns:
        # The order of two classes says which is the event, and that must stay the fit's.
        is_categorical = isinstance(trained[name].dtype, pd.CategoricalDtype)
        data = data.astype({name: object}).astype(
            {name: trained[name].dtype if is_categorical else object}
        )
    # Without its precision or its trials, a row has a mean but no distribution.
    lost = {name for name, each in cases.items() if each is None}
    vague = lost & {"precision", "trials"} or ("weights" in lost and "trials" not in known)
    return replace(
        info,
        data=data,
        source=sample.source,
        rows=sample.rows,
        kinds=info.kinds[:1] if vague else info.kinds,
        frequencies=known.get("frequencies"),
        trials=known.get("trials"),
        template=on_rows,
        fit=on_rows,
        prepare=None,
    )


def _check_numbers(new: pd.Series, trained: pd.Series) -> None:
    """A column that held finite numbers must still hold them."""
    if not is_numbers(trained):
        return
    try:
        is_infinite = np.isinf(as_floats(new))
    except (TypeError, ValueError):
        raise ValueError(
            f"The column {new.name!r} is not numeric in the new rows. Code it as the model's was."
        ) from None
    if is_infinite.any() and not np.isinf(as_floats(trained)).any():
        raise ValueError(
            f"The column {new.name!r} is infinite in {counted(int(is_infinite.sum()), 'new row')}. "
            "Correct or drop them."
        )


def _coded(labels: Any, classes: tuple[Any, ...] | None, response: str) -> Array:
    if classes is None:
        if not (is_numbers(pd.Series(labels)) or pd.api.types.is_bool_dtype(labels)):
            raise ValueError(
                f"The response {response} is not numeric in the new rows. Code it as the "
                "model's was."
            )
        return as_floats(labels)
    codes = pd.Index(classes).get_indexer(np.asarray(labels, dtype=object))
    if (codes < 0).any():
        raise ValueError(
            f"The new rows have the class {np.asarray(labels)[codes < 0].tolist()[0]!r} of "
            f"{response}, which the model does not know. Use its labels: {list(classes)}."
        )
    return codes


def _recipes(values: Array, frame: pd.DataFrame) -> list[Recipe] | None:
    """How each column of ``values`` follows from the frame; None if one does not."""
    with np.errstate(all="ignore"):
        forms = {
            (name, form): form(as_floats(column))
            for name, column in frame.head(200).items()
            if is_numbers(column)
            for form in _FORMS
        }
    found = [
        next(_matching(column, forms, frame), None) for column in values.reshape(len(values), -1).T
    ]
    return None if None in found else found  # type: ignore[return-value]


def _matching(values: Array, forms: dict[Any, Array], frame: pd.DataFrame) -> Iterator[Recipe]:
    if (values == 1).all():
        yield ()
    singles = [(key,) for key in forms]
    # An offset and an exposure together are a column plus another's log.
    pairs = ((a, b) for a in forms if a[1] is np.positive for b in forms if b[1] is np.log)
    for recipes in (singles, pairs):
        for recipe in recipes:
            first = sum(forms[key] for key in recipe)
            if np.allclose(first, values[:200], 1e-10, 1e-12):
                whole = _evaluated([recipe], frame)
                if whole is not None and np.allclose(whole, values, 1e-10, 1e-12):
                    yield recipe


def _evaluated(recipes: list[Recipe] | None, frame: pd.DataFrame) -> Array | None:
    if recipes is None or any(
        name not in frame.columns for recipe in recipes for name, _ in recipe
    ):
        return None
    with np.errstate(all="ignore"):
        columns = [
            sum(form(as_floats(frame[name])) for name, form in recipe)
            if recipe
            else np.ones(len(frame))
            for recipe in recipes
        ]
    return np.column_stack(columns) if len(columns) > 1 else np.asarray(columns[0])
