"""Every supported statsmodels class, against a plain statsmodels loop."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from support import cycle, loop
from zoo import ZOO

import cvkit
from cvkit.testing import check_model

pytestmark = pytest.mark.parametrize("name", ZOO)


def fitted(name):
    animal = ZOO[name]
    data = animal.data()
    with warnings.catch_warnings(action="ignore"):
        return animal, data, animal.fit(data)


def test_agrees_with_a_plain_loop_and_changes_nothing(name):
    animal, data, fit = fitted(name)
    labels = cycle(len(data), 7 if name.startswith("gee") else 5)
    before = data.copy(), np.array(fit.params), np.array(animal.predict(fit, data))
    state = pickle.dumps(np.random.get_state())  # noqa: NPY002
    want = loop(data, labels, lambda train, test: animal.predict(animal.fit(train), test))

    for method in ["auto", "refit"]:
        result = cvkit.cv(fit, folds=labels, method=method, plugin="statsmodels")
        np.testing.assert_allclose(result.predictions, want, rtol=animal.rtol)
        assert result.notes == ()
        assert result.model is fit
        assert list(result.fold_coefficients) == list(fit.params.index)

    pd.testing.assert_frame_equal(data, before[0])
    np.testing.assert_array_equal(fit.params, before[1])
    np.testing.assert_array_equal(animal.predict(fit, data), before[2])
    assert pickle.dumps(np.random.get_state()) == state  # noqa: NPY002


def test_log_score_is_the_models_own_likelihood(name):
    _, data, fit = fitted(name)
    options = {"criterion": "log_score", "folds": cycle(len(data)), "plugin": "statsmodels"}
    if name.startswith(("rlm", "quantile")):
        with pytest.raises(ValueError, match="no such distribution"):
            cvkit.cv(fit, **options)
        return
    result = cvkit.cv(fit, **options)
    refitted = cvkit.cv(fit, method="refit", **options)
    assert (result.value, result.adjusted) == pytest.approx(
        (refitted.value, refitted.adjusted), 1e-6
    )
    # statsmodels scores a least-squares fit at the ML variance, and dependent rows jointly.
    gaussian = name.startswith(("ols", "wls", "gls", "glm-gaussian")) or name in (
        "gam",
        "gam-cyclic",
    )
    if not gaussian and not name.startswith(("gee", "mixed")):
        assert result.full == pytest.approx(-fit.llf / len(data), rel=1e-6)
    else:
        assert result.full < result.value


@pytest.mark.filterwarnings("ignore:The fit to all rows did not survive pickling")
def test_a_pickled_result_is_whole(name):
    *_, fit = fitted(name)
    result = cvkit.cv(fit, k=3, seed=1, plugin="statsmodels")
    loaded = pickle.loads(pickle.dumps(result))
    assert str(loaded) == str(result)
    assert loaded.baseline == pytest.approx(result.baseline)
    np.testing.assert_allclose(loaded.model.params, fit.params, rtol=1e-2, atol=1e-3)


def test_keeps_every_promise(name):
    animal, _, fit = fitted(name)
    check_model(fit, plugin="statsmodels", rtol=animal.rtol)
