"""Drawing folds, and every form of ``folds=``."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    ShuffleSplit,
    StratifiedKFold,
    TimeSeriesSplit,
)
from support import cycle, has_note, line, refit_loop

import cvkit

FIT = smf.ols("y ~ x", line()).fit()


def ols(data):
    return smf.ols("y ~ x + g", data).fit()


@given(st.integers(2, 60), st.integers(0, 2**32), st.sampled_from([None, True, "g"]))
def test_folds_partition_the_rows_evenly(k, seed, stratify):
    folds = cvkit.cv(FIT, k=k, seed=seed, stratify=stratify).folds
    assert len(folds) == k
    assert sorted(np.concatenate(list(folds))) == list(range(60))
    assert np.ptp(folds.sizes) <= 1


@given(st.integers(2, 12), st.integers(0, 99), st.sampled_from([None, "g", "event"]))
def test_clusters_stay_whole(k, seed, stratify):
    folds = cvkit.cv(FIT, k=k, seed=seed, clusters="site", stratify=stratify).folds
    assert len(folds) == k
    assert sum(len(set(test // 5)) for test in folds) == 12


def test_strata_are_spread_evenly(fit, data):
    for test in cvkit.cv(fit, k=5, seed=1, stratify="g").folds:
        assert data.g.iloc[test].value_counts().tolist() == [4, 4, 4]
    arm = data.site % 2
    for test in cvkit.cv(fit, k=3, seed=1, stratify=arm, clusters="site").folds:
        assert arm.iloc[test].mean() == 0.5
    deciles = pd.qcut(data.y, 10, labels=False)
    for test in cvkit.cv(fit, k=6, seed=1, stratify=True).folds:
        assert sorted(deciles.iloc[test]) == list(range(10))


def test_strata_that_cut_across_clusters_are_balanced():
    data = line(600).assign(rare=lambda d: (d.site % 12 == 0) & (d.index % 5 < 2))
    result = cvkit.cv(ols(data), k=5, seed=3, clusters="site", stratify="rare")
    assert [data.rare.iloc[test].sum() for test in result.folds] == [4] * 5


def test_a_reported_seed_gives_the_result_again(fit):
    for seed in [None, 5, np.random.default_rng(1), cvkit.RSeed(3)]:
        result = cvkit.cv(fit, seed=seed)
        assert cvkit.cv(fit, seed=result.seed).value == result.value
    assert cvkit.cv(fit).seed != cvkit.cv(fit).seed
    assert cvkit.cv(fit, k="loo").seed is None


@pytest.mark.parametrize("seed", [4, cvkit.RSeed(4)])
def test_each_repeat_is_a_run_of_its_own(fit, seed):
    result = cvkit.cv(fit, reps=4, seed=seed, interval="normal")
    alone = [cvkit.cv(fit, seed=run.seed) for run in result.runs]
    for run, other in zip(result.runs, alone, strict=True):
        assert run.folds == other.folds
        assert (run.value, run.adjusted, run.se) == pytest.approx(
            (other.value, other.adjusted, other.se)
        )
        pd.testing.assert_frame_equal(run.fold_coefficients, other.fold_coefficients)
    values = [run.value for run in alone]
    assert len(set(values)) == 4
    assert (result.value, result.sd) == pytest.approx((np.mean(values), np.std(values, ddof=1)))
    assert result.se == pytest.approx(
        np.mean([run.losses for run in alone], axis=0).std(ddof=1) / 60**0.5
    )


def test_every_form_of_folds_gives_the_same(data):
    labels = data["fold"] = cycle(60)
    fit, want = ols(data), refit_loop(data, labels, ols)
    tests = [np.flatnonzero(labels == j) for j in range(5)]
    pairs = [(np.flatnonzero(labels != j), test) for j, test in enumerate(tests)]
    forms = [
        labels,
        "fold",
        list("abcde" * 12),
        data.fold.sample(frac=1, random_state=0),
        tests,
        np.array(tests),
        [labels == j for j in range(5)],
        pairs,
        iter(pairs),
        cvkit.cv(fit, folds=labels).folds,
    ]
    for folds in forms:
        result = cvkit.cv(fit, folds=folds)
        np.testing.assert_allclose(result.predictions, want)
        assert result.adjusted is not None


def test_splitters(fit, data):
    assert cvkit.cv(fit, folds=KFold(4)).value == cvkit.cv(fit, folds=np.arange(60) // 15).value
    assert len(cvkit.cv(fit, folds=GroupKFold(3), clusters="site").folds) == 3
    logit = smf.logit("event ~ x", data).fit(disp=0)
    rates = [
        data.event.iloc[test].sum() for test in cvkit.cv(logit, folds=StratifiedKFold(3)).folds
    ]
    assert np.ptp(rates) <= 1


BOOTSTRAP = [
    (train, np.setdiff1d(range(60), train))
    for train in np.random.default_rng(0).choice(60, (4, 60))
]


@pytest.mark.parametrize("method", ["auto", "refit"])
@pytest.mark.parametrize("model", [smf.ols, smf.poisson])
@pytest.mark.parametrize(
    "splits",
    [
        list(TimeSeriesSplit(3, gap=2).split(range(60))),
        list(ShuffleSplit(6, test_size=20, train_size=30, random_state=0).split(range(60))),
        list(ShuffleSplit(6, test_size=20, random_state=0).split(range(60))),
        BOOTSTRAP,
    ],
)
def test_other_splits_are_trained_as_given(data, splits, model, method):
    def fit(rows):
        return model("count ~ x + z", rows.reset_index()).fit(
            **({} if model is smf.ols else {"disp": 0})
        )

    errors = [
        data["count"].iloc[test] - fit(data.iloc[train]).predict(data.iloc[test])
        for train, test in splits
    ]
    result = cvkit.cv(fit(data), folds=splits, method=method, interval="normal")
    assert result.value == pytest.approx((pd.concat(errors) ** 2).mean())
    assert list(result.predictions.index) == sorted(pd.concat(errors).index)
    assert (result.adjusted, result.confint) == (None, None)
    assert has_note(result, "do not partition")
    assert cvkit.cv(fit(data), folds=splits, interval="nested").confint is None


def test_positions_refer_to_the_users_frame(data):
    data.loc[[0, 7], "x"] = np.nan
    fit, tests = ols(data), [np.flatnonzero(cycle(60) == j) for j in range(5)]
    result = cvkit.cv(fit, folds=tests)
    assert result.value == cvkit.cv(fit, folds=cycle(60)).value
    assert result.folds[0].tolist() == tests[0][1:].tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 1}, "k=1 is not a number of folds"),
        ({"k": 2.5}, "k=2.5"),
        ({"k": "all"}, "k='all'"),
        ({"k": 61}, "k=61 is more than the 60 rows"),
        ({"k": 13, "clusters": "site"}, "12 clusters in 'site'"),
        ({"clusters": "stie"}, "'stie'.*Did you mean 'site'"),
        ({"clusters": ["site", "nowhere"]}, "'nowhere'"),
        ({"clusters": [1] * 60}, "only one"),
        ({"clusters": [None, *range(59)]}, "clusters is missing for 1 row"),
        ({"folds": cycle(59)}, "length 59.*60 rows"),
        ({"folds": 5}, "one value for each row"),
        ({"folds": [0] * 60}, "one label"),
        ({"folds": [[0, 60]]}, "position 60"),
        ({"folds": [[0.5]]}, "whole-number"),
        ({"folds": [[0, 0, 1]]}, "twice"),
        ({"folds": [[0], []]}, "no test rows"),
        ({"folds": [range(60)]}, "no rows to train"),
        ({"folds": [([0, 1, 2], [2, 3])]}, "its own test"),
        ({"folds": cycle(60), "clusters": "site"}, "both tests and trains"),
        ({"folds": cycle(60), "k": 5}, "one or the other"),
        ({"folds": GroupKFold(3)}, "clusters= as its groups"),
        ({"k": "loo", "reps": 2}, "same folds"),
        ({"reps": 0}, "reps=0"),
        ({"seed": -1}, "seed=-1"),
        ({"level": 95}, "level=95"),
        ({"method": "fast"}, "method='fast'"),
        ({"n_jobs": 0}, "n_jobs=0"),
        ({"weights": -np.ones(60)}, "not negative"),
        ({"weights": "g"}, "must be numbers"),
        ({"plugin": "nope"}, "plugin='nope'"),
    ],
)
def test_bad_options_are_explained(fit, options, message):
    with pytest.raises(ValueError, match=message):
        cvkit.cv(fit, **options)


def test_splits_may_be_given_as_masks():
    mask = np.arange(6) % 3 == 0
    assert [list(each) for each in cvkit.Folds.from_tests(6, [mask, ~mask])] == [
        [0, 3],
        [1, 2, 4, 5],
    ]


@pytest.mark.parametrize("rows", [[1, 6], [-1, 2], [0.5, 2.0]])
def test_splits_must_hold_positions(rows):
    with pytest.raises(ValueError, match="not positions among 6 rows"):
        cvkit.Folds.from_tests(6, [np.array(rows)])
