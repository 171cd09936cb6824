"""BestSubsets as users call it."""

import itertools
import pickle
import subprocess
import sys

import cloudpickle
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from matplotlib.figure import Figure

import cvkit
from cvkit_best_subsets import BestSubsets

pytestmark = pytest.mark.filterwarnings("ignore:The design matrix is rank-deficient")

FOLDS = np.arange(90) % 3


@pytest.fixture
def frame():
    rng = np.random.default_rng(4)
    d = pd.DataFrame(rng.normal(size=(90, 4)), columns=list("abcd"))
    d["g"], d["h"] = rng.choice(list("pqr"), 90), rng.choice(list("uv"), 90)
    d["w"] = rng.lognormal(size=90)
    d["y"] = 2 + d.a + 0.25 * d.b + (d.g == "r") * (1 + 1.5 * d.c) + rng.normal(size=90)
    return d


def chosen(step, fit):
    return list(step(cvkit.Training.of(fit)).fit().params.index)


def best_by_statsmodels(rows, start, terms, penalty):
    """Fit every formula that respects marginality."""
    subsets = (s for size in range(len(terms) + 1) for s in itertools.combinations(terms, size))
    fits = [
        smf.wls(" + ".join([start, *subset]), rows, weights=rows.w).fit()
        for subset in subsets
        if all(part in subset for term in subset for part in term.split(":") if part in terms)
        and (subset or start.endswith("1"))
    ]
    return min(fits, key=lambda fit: getattr(fit, penalty))


@pytest.mark.parametrize("penalty", ["bic", "aic"])
@pytest.mark.parametrize(
    ("start", "terms"),
    [
        ("y ~ 1", ["a", "c", "g", "c:g"]),
        ("y ~ 0", ["h", "g", "a"]),
        ("y ~ 1", ["a", "g:h", "c:g"]),
        ("y ~ 1", ["cr(a, df=3, constraints='center')", "b", "g"]),
    ],
)
def test_terms_equal_a_plain_loop(frame, start, terms, penalty):
    fit = smf.wls(" + ".join([start, *terms]), frame, weights=frame.w).fit()
    result = cvkit.cv(fit, folds=FOLDS, select=BestSubsets(penalty, by="term"))
    for fold in range(3):
        test = fold == FOLDS
        best = best_by_statsmodels(frame[~test], start, terms, penalty)
        np.testing.assert_allclose(result.predictions[test], best.predict(frame[test]), rtol=1e-8)


@pytest.mark.parametrize("by", ["column", "term"])
@pytest.mark.parametrize("penalty", ["bic", "aic", "cp", "adjr2"])
def test_held_out_responses_never_change_a_selection(frame, by, penalty):
    def run(d):
        fit = smf.ols("y ~ a + I(2 * a) + b + I(a + b) + d + c * g + h", d).fit()
        return cvkit.cv(fit, folds=FOLDS, select=BestSubsets(penalty, by)).fold_coefficients

    before = run(frame)
    for fold in range(3):
        after = run(frame.assign(y=frame.y.mask(fold == FOLDS, 1e4 * frame.d)))
        own, same = before.iloc[fold].dropna(), after.iloc[fold].dropna()
        assert same.to_dict() == pytest.approx(own.to_dict(), rel=1e-8)
        assert set(after.iloc[fold - 1].dropna().index) != set(before.iloc[fold - 1].dropna().index)


def test_dummies_go_separately_unless_terms_are_asked_for(frame):
    fit = smf.ols("I(y + 2 * (g == 'r')) ~ a + d + g", frame).fit()
    assert chosen(BestSubsets(), fit) == ["Intercept", "g[T.r]", "a"]
    assert chosen(BestSubsets(by="term"), fit) == ["Intercept", "g[T.q]", "g[T.r]", "a"]


def test_keep_takes_columns_terms_and_their_margins(frame):
    fit = smf.ols("y ~ a + g + d * h", frame).fit()
    assert chosen(BestSubsets(keep="g[T.q]", max_size=1), fit) == ["Intercept", "g[T.q]"]
    assert chosen(BestSubsets(keep=["g"], max_size=3), fit)[1:] == ["g[T.q]", "g[T.r]", "a"]
    whole = BestSubsets(by="term", keep=["h : d"], max_size=3)
    assert set(chosen(whole, fit)) == {"Intercept", "h[T.v]", "d", "d:h[T.v]"}


@pytest.mark.parametrize("by", ["column", "term"])
def test_noise_leaves_the_intercept_alone(frame, by):
    result = cvkit.cv(smf.ols("y ~ d + h", frame).fit(), folds=FOLDS, select=BestSubsets(30, by))
    means = [frame.y[fold != FOLDS].mean() for fold in FOLDS]
    np.testing.assert_allclose(result.predictions, means)


@pytest.mark.parametrize("by", ["column", "term"])
def test_arrays_give_what_the_formula_gives(frame, by):
    arrays = sm.OLS(frame.y.to_numpy(), sm.add_constant(frame[list("abcd")].to_numpy())).fit()
    formula = smf.ols("y ~ a + b + c + d", frame).fit()
    left, right = (cvkit.cv(f, folds=FOLDS, select=BestSubsets(by=by)) for f in (arrays, formula))
    np.testing.assert_allclose(left.predictions, right.predictions)


@pytest.mark.parametrize("by", ["column", "term"])
def test_without_an_intercept_the_empty_model_can_win(frame, by):
    fit = smf.ols("y ~ 0 + d + b", frame).fit()
    assert not cvkit.cv(fit, folds=FOLDS, select=BestSubsets(30, by)).predictions.any()


def test_the_step_pickles_and_changes_nothing(frame):
    fit, step = smf.ols("y ~ a + b + c * g", frame).fit(), BestSubsets("aic", keep=iter(["b"]))
    copy, matrix, params = frame.copy(), fit.model.exog.copy(), fit.params.copy()
    first = cvkit.cv(fit, folds=FOLDS, select=step)
    again = cvkit.cv(fit, folds=FOLDS, select=pickle.loads(cloudpickle.dumps(step)))
    assert again.value == first.value
    assert frame.equals(copy) and fit.params.equals(params)
    assert np.array_equal(fit.model.exog, matrix)
    np.testing.assert_allclose(np.mean((first.model.predict(frame) - frame.y) ** 2), first.full)


def test_the_plugin_loads_without_heavy_imports():
    code = (
        "import sys, cvkit; before = set(sys.modules); import cvkit_best_subsets.plugin; "
        "print({'numba', 'scipy', 'statsmodels', 'matplotlib'} & (set(sys.modules) - before))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"penalty": "hqc"}, "penalty='hqc'.*'bic'"),
        ({"penalty": -1}, "penalty=-1"),
        ({"penalty": np.nan}, "penalty=nan"),
        ({"by": "factor"}, "by='factor'.*'term'"),
        ({"max_size": 0}, "max_size=0"),
        ({"max_size": 2.5}, "max_size=2.5"),
        ({"keep": [1]}, r"keep=\[1\].*strings"),
        ({"keep": ["g[T.z]"]}, r"'g\[T.z\]'.*Did you mean"),
        ({"keep": ["g[T.q]"], "by": "term"}, "not a term of the model"),
        ({"keep": ["g"], "max_size": 1}, "max_size=1 is less than the 2 columns"),
    ],
)
def test_bad_options_are_named(frame, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        cvkit.cv(smf.ols("y ~ a + g", frame).fit(), select=BestSubsets(**options))


def wide(n, p):
    rng = np.random.default_rng(0)
    return sm.OLS(rng.normal(size=n), sm.add_constant(rng.normal(size=(n, p)))).fit()


@pytest.mark.parametrize(
    ("n", "p", "options", "message"),
    [
        (300, 101, {}, "101 candidate columns.*max_size of 6 or less.*Stepwise"),
        (300, 101, {"max_size": 7}, "max_size=7 leaves too many"),
        (30, 40, {}, "only 30 rows.*max_size"),
        (10, 12, {"penalty": "cp", "max_size": 2}, "residual variance"),
    ],
)
def test_hopeless_searches_are_refused(n, p, options, message):
    with pytest.raises(ValueError, match=message):
        cvkit.cv(wide(n, p), select=BestSubsets(**options))


def test_a_small_saturated_search_warns():
    with pytest.warns(cvkit.CVWarning, match="max_size"):
        assert BestSubsets().table(wide(8, 10)).statistics["coefficients"].max() == 7


def test_other_models_are_sent_to_stepwise(frame):
    fit = smf.glm("I(1 * (y > 2)) ~ a + b", frame, family=sm.families.Binomial()).fit()
    with pytest.raises(ValueError, match=r"only OLS and WLS.*Stepwise"):
        cvkit.cv(fit, select="best_subsets")


@pytest.mark.parametrize("start", ["1", "0"])
def test_the_table_agrees_with_statsmodels(frame, start):
    def fit(terms):
        return smf.wls(" + ".join([f"y ~ {start}", *terms]), frame, weights=frame.w).fit()

    whole = fit("abcd")
    table = BestSubsets("adjr2").table(whole)
    rows = table.to_frame().loc[1:]
    fits = [fit(terms) for terms in rows["selected"]]
    for column, attribute in {"rss": "ssr", "r2": "rsquared", "adjr2": "rsquared_adj"}.items():
        np.testing.assert_allclose(rows[column], [getattr(each, attribute) for each in fits])
    for column in ("aic", "bic"):
        np.testing.assert_allclose(
            np.diff(rows[column]), np.diff([getattr(f, column) for f in fits])
        )
    cps = [each.ssr / whole.scale + 2 * len(each.params) - 90 for each in fits]
    np.testing.assert_allclose(rows["cp"], cps)
    assert table.best_size == rows["adjr2"].idxmax()
    assert set(table.selected) == set(chosen(BestSubsets("adjr2"), whole)) - {"Intercept"}


def test_odd_names_stay_plain_text(frame):
    odd = r"$\nonsense$ <b>"
    X = sm.add_constant(frame[["a", "b"]].rename(columns={"a": odd}))
    table = pickle.loads(pickle.dumps(BestSubsets().table(sm.OLS(frame.y, X).fit())))
    assert odd in str(table)
    assert "&lt;b&gt;" in table._repr_html_() and "<b>" not in table._repr_html_()

    figure = Figure()
    ax = figure.add_subplot()
    assert table.plot(ax) is ax
    figure.draw_without_rendering()
    np.testing.assert_allclose(ax.lines[0].get_ydata(), table.statistics["bic"])
    assert figure.axes[1].get_yticklabels()[0].get_text() == odd.replace("$", r"\$")


def test_tame_data_is_reduced_by_its_cross_products(monkeypatch):
    """The decomposition of all rows is the slow route, kept for nearly dependent columns."""
    rng = np.random.default_rng(0)
    X = np.column_stack([np.ones(200), rng.normal(size=(200, 6))])
    fit = sm.OLS(X[:, 1] + rng.normal(size=200), X).fit()
    monkeypatch.delattr("cvkit_best_subsets.reduction.blocks")
    assert cvkit.cv(fit, select="best_subsets", seed=1).selection_frequency["x1"] == 1
