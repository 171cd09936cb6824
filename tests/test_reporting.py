"""What goes into a paper: groups, pooling, curves and tables."""

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from definitions import BINARY, NUMERIC, delong, figure, hall, placements
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib import pyplot
from numpy.testing import assert_allclose
from pytest import approx
from scipy import optimize, stats
from sklearn.tree import DecisionTreeClassifier
from support import cycle, line, logit, refit_loop, scored

import cvkit

pytestmark = pytest.mark.filterwarnings("ignore")


def interval_of_mean(values, level=0.95):
    return hall(values.mean(), (values - values.mean()) / len(values), level)


def risks(d, **options):
    return cvkit.validate(lambda new: new.risk, d, response="event", **options)


@pytest.mark.parametrize(
    "options", [{"k": 5}, {"k": 5, "reps": 3}, {"folds": cvkit.Bootstrap(30)}], ids=str
)
def test_by_gives_each_groups_mean_loss(data, fit, options):
    result = cvkit.cv(fit, seed=1, level=0.9, **options)
    table = result.by("g")
    for name, losses in result.losses.groupby(data.g):
        lower, upper = interval_of_mean(losses.to_numpy(), 0.9)
        expected = [
            20,
            losses.mean(),
            data.y[losses.index].mean(),
            stats.sem(losses),
            max(lower, 0),
            upper,
        ]
        assert_allclose(
            table.loc[name, ["n", "value", "observed", "se", "lower", "upper"]], expected
        )


def test_by_counts_clusters_and_only_tested_rows():
    d = line(120).assign(t=np.arange(120) // 10, side=np.arange(120) // 5 % 2)
    result = cvkit.cv(smf.ols("y ~ x", d).fit(), clusters="site")
    means = result.losses[d.side == 1].groupby(d.site).mean().to_numpy()
    assert_allclose(
        result.by("side").loc[1, ["se", "lower", "upper"]],
        [stats.sem(means), *interval_of_mean(means)],
    )
    rolling = cvkit.cv(smf.ols("y ~ x", d).fit(), folds=cvkit.Rolling("t", initial=8))
    assert_allclose(rolling.by("t")["value"], rolling.fold_values)


@pytest.mark.parametrize("name", [name for name in BINARY if name != "log_score"])
def test_a_group_of_new_rows_is_a_validation_of_its_own(name):
    d = scored(150)
    table = risks(d, criterion=name, weights="w").by("g")
    for group, part in d.groupby("g"):
        alone = risks(part, criterion=name, weights="w")
        assert table["value"][group] == approx(figure(BINARY[name], part.event, part.risk, part.w))
        assert_allclose(table.loc[group, ["se", "lower", "upper"]], [alone.se, *alone.confint])
        assert table["predicted"][group] == approx(np.average(part.risk, weights=part.w))


def test_a_group_with_one_class_has_no_auc():
    d = scored(150)
    d.loc[d.g == "a", "event"] = 0
    result, part = risks(d, criterion="auc"), d[d.g == "b"]
    table = result.by("g")
    assert table.loc["a", ["value", "se", "lower"]].isna().all()
    assert table["se"]["b"] == approx(delong(placements(part.event, part.risk, part.g), part.event))
    assert table["value"].min() < result.meta_analysis("g")["value"] < table["value"].max()
    with pytest.raises(ValueError, match="two"):
        result.meta_analysis(d.g == "a")


@settings(max_examples=15)
@given(
    seed=st.integers(0, 999), scale=st.sampled_from([1e-4, 1, 1e4]), spread=st.sampled_from([0, 1])
)
def test_the_meta_analysis_is_paule_and_mandels(seed, scale, spread):
    d = line(120, seed).assign(centre=cycle(120, 6))
    d["y"] = scale * (d.y + spread * d.centre)
    result = cvkit.validate(
        lambda new: scale * 2 * new.x, d, response="y", criterion="calibration_intercept"
    )
    errors = (d.y / scale - 2 * d.x).groupby(d.centre)
    values, variances = errors.mean(), errors.sem() ** 2

    def excess(tau2):
        w = 1 / (variances + tau2)
        return w @ (values - np.average(values, weights=w)) ** 2 - 5

    tau2 = optimize.brentq(excess, 0, 100) if excess(0) > 0 else 0
    w = 1 / (variances + tau2)
    mean, se = np.average(values, weights=w), w.sum() ** -0.5
    expected = [mean, se, *stats.t.interval(0.95, 5, mean, se), tau2 * scale]
    expected += stats.t.interval(0.95, 4, mean, np.sqrt(tau2 + se**2))
    found = result.meta_analysis("centre") / scale
    assert_allclose(found, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("clusters", [None, "site"])
@pytest.mark.parametrize("binary", [False, True])
def test_the_calibration_curve_is_a_spline_regression(binary, clusters):
    d = scored(301)  # so that each knot is a row's value
    response, column, family = (
        ("event", "risk", sm.families.Binomial())
        if binary
        else ("y", "guess", sm.families.Gaussian())
    )
    curve = cvkit.validate(
        lambda new: new[column], d, response=response, clusters=clusters
    ).calibration_curve(9)
    knots = np.quantile(family.link(d[column]), [0.05, 0.35, 0.65, 0.95])

    def basis(predicted):
        """Harrell's restricted cubic spline."""
        x = family.link(np.asarray(predicted))
        cubes = np.maximum(x[:, None] - knots, 0) ** 3
        scaled = (cubes[:, :3] - cubes[:, 3:]) / (knots[3] - knots[:3])
        return np.c_[np.ones(len(x)), x, scaled[:, :2] - scaled[:, 2:]]

    groups = d.site if clusters else d.index
    fit = sm.GLM(d[response], basis(d[column]), family).fit(
        cov_type="cluster", cov_kwds={"groups": groups, "use_correction": False}
    )
    grid, count = basis(curve["predicted"]), groups.nunique()
    half = stats.norm.ppf(0.975) * np.sqrt(
        np.diag(grid @ fit.cov_params().to_numpy() @ grid.T) * count / (count - 1)
    )
    for name, sign in {"observed": 0, "lower": -1, "upper": 1}.items():
        assert_allclose(
            curve[name], family.link.inverse(grid @ fit.params + sign * half), atol=1e-6
        )


def test_decision_curves_follow_the_definition():
    d, thresholds = line(120), [0.1, 0.35, 0.8]
    fits = {"both": logit, "z": lambda rows: logit(rows, "z")}
    found = cvkit.compare(
        {name: fit(d) for name, fit in fits.items()}, folds=cycle(120), weights=d.w
    )
    table = found.decision_curve(thresholds)
    columns = {name: refit_loop(d, cycle(120), fit) for name, fit in fits.items()}
    for name, predicted in (columns | {"all": np.ones(120), "none": np.zeros(120)}).items():
        for t in thresholds:
            true, false = (d.w[(predicted >= t) & (d.event == c)].sum() / d.w.sum() for c in (1, 0))
            assert table.loc[t, name] == approx(true - false * t / (1 - t))
    assert_allclose(found["z"].decision_curve(thresholds)["model"], table["z"])


def test_a_decision_curve_is_the_mean_of_the_repeats():
    result = cvkit.cv(
        logit(line(80), "x + z + g + w"), seed=1, reps=3, criterion="net_benefit@0.45"
    )
    assert result.decision_curve([0.45])["model"].item() == approx(result.value)


def test_the_bootstraps_tables_score_no_ensemble():
    """A row's mean prediction over the resamples would flatter a tree: its AUC is 0.1 higher."""
    d, scheme = line(400)[["x", "z", "w", "y", "event"]], cvkit.Bootstrap(30, "632+")
    tree = DecisionTreeClassifier(random_state=0)
    result = cvkit.cv(tree, d, response="event", folds=scheme, criterion="auc", seed=1)
    risk = np.empty(400)
    for j, test in enumerate(result.folds):
        train, X = result.folds.train(j), d.drop(columns="event")
        risk[test] = tree.fit(X.iloc[train], d.event[train]).predict_proba(X.iloc[test])[:, 1]
    assert result.by(np.zeros(400))["value"].item() == approx(figure(BINARY["auc"], d.event, risk))
    benefit = figure(BINARY["net_benefit@0.4"], d.event, risk)
    assert result.decision_curve([0.4])["model"].item() == approx(benefit)


def test_to_frame_is_the_printed_table():
    result = cvkit.cv(logit(line(400)), criterion=["brier", "auc", "rmse"], seed=1)
    table = result.to_frame()
    assert list(table.index) == ["brier", "auc", "rmse"]
    for name, row in table.iterrows():
        one = result[name]
        expected = [one.value, one.adjusted, one.full, one.se, *one.confint]
        assert_allclose(row, np.array(expected, float))
        [printed] = [each for each in str(result).splitlines() if each.split()[:1] == [name]]
        numbers = [float(w.strip("(),[]")) for w in printed.split()[1:] if w[-1] not in "o-"]
        assert_allclose(sorted(numbers), sorted(row.dropna()), rtol=1e-3)


def test_fold_table_has_a_row_for_each_fold_repeat_and_criterion(data, fit):
    options = {"k": 4, "reps": 2, "seed": 1, "criterion": ["rmse", "r2"], "weights": "w"}
    result = cvkit.cv(fit, **options)
    table = result.fold_table()
    assert len(table.drop_duplicates(["repeat", "fold", "criterion"])) == len(table) == 16
    for row in table.itertuples():
        test = data.iloc[result.runs[row.repeat].folds[row.fold]]
        predicted = smf.ols("y ~ x + g", data.drop(test.index)).fit().predict(test)
        assert (row.n, row.value) == approx(
            (15, figure(NUMERIC[row.criterion], test.y, predicted, test.w))
        )
    both = cvkit.compare({"a": fit, ("b", 2): fit}, **options).fold_table()
    assert_allclose(both["value"], np.tile(table["value"], 2))
    assert list(both["model"].unique()) == ["a", ("b", 2)]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda r, fit: r.decision_curve([0.2, 20]), "threshold 20"),
        (lambda r, fit: r.decision_curve([np.nan]), "threshold nan"),
        (lambda r, fit: cvkit.cv(fit).decision_curve(), "binary"),
        (lambda r, fit: r.calibration_curve(1), "points=1"),
        (lambda r, fit: r.by("cite"), "site"),
        (lambda r, fit: r.by([0, 1] * 7), "14"),
        (lambda r, fit: r.plot("forest"), "by="),
        (lambda r, fit: r.plot("instability"), "Bootstrap"),
        (lambda r, fit: cvkit.compare({"a": fit}, reference="b"), "'b'"),
        (lambda r, fit: cvkit.compare({"a": fit}, simplest="a"), "first"),
        (lambda r, fit: cvkit.BestOf([fit], rule="1se"), "one_se"),
    ],
)
def test_bad_input_is_refused(data, fit, call, words):
    with pytest.raises(ValueError, match=words):
        call(cvkit.cv(logit(data), seed=1), fit)


def test_pictures_show_the_tables_and_keep_names_as_text():
    d = line(120)
    d["centre"] = d.g.map({"a": "$1 to $2", "b": r"$\nonsense{$", "c": "long " * 30})
    fits = {"$_$": logit(d, "x"), "_both": logit(d)}
    found = cvkit.compare(fits, d, seed=1, criterion="brier", interval="normal")
    result = found["_both"]
    axes = [
        found.plot(),
        found.plot("decision"),
        result.plot(by="centre"),
        result.plot("calibration"),
    ]
    for ax in axes:
        ax.figure.canvas.draw()
        pyplot.close(ax.figure)
    assert_allclose(axes[0].lines[0].get_xdata(), found.differences["difference"])
    assert_allclose(axes[1].lines[1].get_ydata(), found.decision_curve()["_both"])
    assert "_both" in [text.get_text() for text in axes[1].get_legend().get_texts()]
    assert_allclose(axes[2].collections[1].get_offsets()[:, 0], result.by("centre")["value"])
    assert_allclose(axes[3].lines[0].get_ydata(), result.calibration_curve()["observed"])


def test_groups_ask_for_a_forest_plot_of_repeats(fit):
    ax = cvkit.cv(fit, reps=2, seed=1).plot(by="g")
    pyplot.close(ax.figure)
    assert ax.get_yticklabels()[-1].get_text() == "Pooled"
