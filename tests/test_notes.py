"""Notes merge, and the user's warning filters hold."""

import warnings

import joblib
import numpy as np
import pytest
import statsmodels.formula.api as smf

import cvkit


def noisy(train):
    if len(train) < 60:
        warnings.warn(f"step {train.y.mean():.6f} was short", RuntimeWarning, stacklevel=1)
    return lambda test: np.full(len(test), train.y.mean())


@pytest.fixture(params=[(None, "loky"), (2, "threading"), (2, "loky")])
def run(request, data):
    n_jobs, backend = request.param
    with joblib.parallel_config(backend=backend):
        yield lambda: cvkit.cv(noisy, data, response="y", k=4, seed=1, n_jobs=n_jobs)


def test_warnings_that_differ_in_their_figures_merge(run):
    with pytest.warns(cvkit.CVWarning, match="was short.*folds 0, 1, 2, 3") as caught:
        run()
    assert len(caught) == 1


def test_an_ignored_warning_stays_ignored(run):
    with warnings.catch_warnings(action="error"):
        warnings.filterwarnings("ignore", "step")
        assert not any("was short" in note for note in run().notes)


@pytest.mark.filterwarnings("ignore:step .* was short")
def test_a_warning_made_an_error_stops_the_run(run):
    with (
        warnings.catch_warnings(action="error", category=RuntimeWarning),
        pytest.raises(cvkit.FoldError, match="was short"),
    ):
        run()


def test_many_absent_levels_give_one_short_note(data):
    data.loc[:19, "g"] = [f"lone {row}" for row in range(20)]
    with pytest.warns(cvkit.CVWarning, match="14 more") as caught:
        cvkit.cv(smf.ols("y ~ x + g", data).fit(), seed=1)
    assert len(caught) == 1
