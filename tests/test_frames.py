"""Frames as people hold them give the numbers of a clean one."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from support import cycle, has_note, loop

import cvkit

pytestmark = pytest.mark.filterwarnings("ignore:The design matrix is rank")
FORMULA = "y ~ x + center(z):x + g + event"
SHAPES = {
    "repeated index": lambda d: d.set_axis(d.index % 7),
    "reversed index": lambda d: d.set_axis(d.index[::-1]),
    "multi-level index": lambda d: d.set_index(["site", "g"], drop=False),
    "dates": lambda d: d.set_axis(pd.date_range("2020", periods=len(d), tz="UTC")),
    "objects": lambda d: d.astype({"g": object}),
    "categories": lambda d: d.astype({"g": "category", "site": "category", "fold": "category"}),
    "unused category": lambda d: d.assign(g=pd.Categorical(d.g, ["unused", "c", "a", "b"])),
    "bool": lambda d: d.astype({"event": bool}),
    "nullable": lambda d: d.astype({"site": "Int64", "w": "Float64", "fold": "string"}),
    "arrow": lambda d: d.astype(
        {"site": "int64[pyarrow]", "w": "double[pyarrow]", "fold": "string[pyarrow]"}
    ),
    "polars": pl.from_pandas,
    "dict": lambda d: {name: column.to_numpy() for name, column in d.items()},
}
OPTIONS = [
    {"folds": "fold", "weights": "w"},
    {"clusters": "site", "k": 4, "seed": 1},
    {"stratify": "event", "seed": 1, "method": "refit"},
    {"folds": "fold", "select": "stepwise"},
]


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.filterwarnings("ignore:Using dict data structures")
def test_the_shape_of_the_frame_changes_nothing(data, shape, gaps):
    data["fold"], data["unused"] = cycle(60), np.nan
    if gaps:
        data.loc[[3, 17, 18], "x"] = np.nan
    clean = smf.ols(FORMULA, data.dropna(subset="x").reset_index(drop=True)).fit()
    frame = SHAPES[shape](data)
    fit = smf.ols(FORMULA, frame).fit()
    for options in OPTIONS:
        want = cvkit.cv(clean, **options)
        for form in (lambda name: name, lambda name: frame[name], lambda name: list(frame[name])):
            given = {key: form(value) if value in data else value for key, value in options.items()}
            got = cvkit.cv(fit, **given)
            assert (got.value, got.adjusted, got.se) == pytest.approx(
                (want.value, want.adjusted, want.se)
            )
    assert has_note(got, "3 rows", "missing") == gaps
    if isinstance(frame, pd.DataFrame):
        assert got.predictions.index.equals(frame.index[data.x.notna()])


def test_odd_column_names(data, fit):
    odd = data.rename(columns={"y": "the y", "x": 'it\'s "x" + 1', "site": "a ~ b"})
    other = smf.ols("Q('the y') ~ Q('it\\'s \"x\" + 1') + g", odd).fit()
    steps = [cvkit.Transform(response=True, family="yeo-johnson"), "stepwise"]
    want = cvkit.cv(fit, clusters="site", select=steps)
    assert cvkit.cv(other, clusters="a ~ b", select=steps).value == pytest.approx(want.value)
    arrays = sm.OLS(odd["the y"], sm.add_constant(odd[['it\'s "x" + 1', "a ~ b"]])).fit()
    want = cvkit.cv(smf.ols("y ~ x + site", data).fit(), seed=1, select=steps)
    assert cvkit.cv(arrays, seed=1, select=steps).value == pytest.approx(want.value)


def test_a_subset(data):
    data["fold"], chosen = cycle(60), data.z > 2
    want = cvkit.cv(smf.ols(FORMULA, data[chosen]).fit(), folds="fold").predictions
    fit = smf.ols(FORMULA, data, subset=chosen).fit()
    for arguments in [{"folds": "fold"}, {"folds": data.fold}, {"folds": cycle(60), "data": data}]:
        pd.testing.assert_series_equal(cvkit.cv(fit, **arguments).predictions, want)


@pytest.mark.parametrize("convert", [lambda v: v, np.asarray])
def test_arrays_with_missing_rows(data, convert):
    data = data.set_axis(list(range(100, 160)))
    data.loc[[103, 150], "x"] = np.nan
    want = cvkit.cv(smf.ols("y ~ x + z", data).fit(), clusters="site").value
    fit = sm.OLS(convert(data.y), convert(sm.add_constant(data[["x", "z"]])), missing="drop").fit()
    assert cvkit.cv(fit, clusters=data.site.to_numpy()).value == pytest.approx(want)
    assert cvkit.cv(fit, data, clusters="site").value == pytest.approx(want)


def test_weights_and_offsets_follow_their_rows(data):
    def fit(rows):
        options = {"exposure": rows.z, "offset": rows.y / 9, "var_weights": rows.w}
        return smf.glm("count ~ x", rows, family=sm.families.Poisson(), **options).fit()

    data.loc[[2, 30], "x"] = np.nan
    data = data.set_axis(data.index % 20)
    used = data.x.notna().to_numpy()
    want = loop(
        data[used].reset_index(),
        cycle(60)[used],
        lambda a, b: fit(a).predict(b, exposure=b.z, offset=b.y / 9),
    )
    np.testing.assert_allclose(cvkit.cv(fit(data), folds=cycle(60)).predictions, want, 1e-6)


@pytest.mark.parametrize(
    "family", [sm.families.Poisson(), sm.families.Gamma(sm.families.links.Log())]
)
def test_frequency_weights_are_repeated_rows_held_out_together(data, family):
    data["count"] += 1
    repeated = data.loc[data.index.repeat(data.w.astype(int))].reset_index()
    options = {"criterion": ["mse", "log_score"], "select": None}
    for options["select"] in (None, cvkit.Stepwise("bic"), cvkit.Transform("z", rounded=False)):
        got = cvkit.cv(
            smf.glm("count ~ x + z", data, family=family, freq_weights=data.w).fit(),
            k="loo",
            **options,
        )
        want = cvkit.cv(
            smf.glm("count ~ x + z", repeated, family=family).fit(), clusters="index", **options
        )
        columns = ["value", "adjusted", "full", "se"]
        pd.testing.assert_frame_equal(got.to_frame()[columns], want.to_frame()[columns], rtol=1e-6)


@pytest.mark.parametrize("labels", [["no", "yes"], [False, True]])
def test_a_categorical_response_is_coded_once(data, labels):
    data["answer"] = np.array(labels)[data.event]
    result = cvkit.cv(
        smf.glm("answer ~ x", data, family=sm.families.Binomial()).fit(),
        seed=1,
        criterion="log_score",
    )
    want = cvkit.cv(smf.logit("event ~ x", data).fit(disp=0), seed=1, criterion="log_score")
    assert result.value == pytest.approx(want.value)
    np.testing.assert_allclose(result.probabilities[labels[1]], want.predictions, 1e-6)
    np.testing.assert_allclose(result.predictions, want.predictions, 1e-6)
    assert f"answer is {labels[1]!r}" in str(result)


def test_a_missing_cluster_label_is_an_error(data):
    data["site"] = data.site.astype("Int64").mask(data.index == 9)
    with pytest.raises(ValueError, match=r"clusters='site' is missing for 1 row .*\(9\)"):
        cvkit.cv(smf.ols("y ~ x", data).fit(), clusters="site")


def test_a_series_from_another_frame_is_an_error(data):
    fit = smf.ols("y ~ x", data.set_axis(data.index.astype(str))).fit()
    with pytest.raises(ValueError, match="index does not match"):
        cvkit.cv(fit, clusters=data.site.set_axis(data.index + 500))


def test_a_mixed_model_that_dropped_rows_still_knows_its_groups(data):
    data.loc[[3, 40], "x"] = np.nan
    data["y"] += data.site % 3
    fits = [
        smf.mixedlm("y ~ x", rows, groups="site", missing="drop").fit()
        for rows in (data, data.dropna())
    ]
    got, want = (cvkit.cv(fit, clusters="site").value for fit in fits)
    assert (
        got
        == pytest.approx(want)
        == cvkit.cv(fits[0], data, folds=data.site.to_numpy(), clusters="site").value
    )
