import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import cvkit
from cvkit.testing import check_model
from cvkit_tutorial.spatial import SpatialBlocks


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.uniform(0, 15, (120, 3)), columns=["long", "lat", "x"])
    data["y"] = data.x + np.sin(data.long / 3) + rng.normal(size=120)
    data.loc[[3, 50], "y"] = np.nan
    return data.set_axis(rng.permutation(120))


@pytest.fixture
def fit(data):
    return smf.ols("y ~ x", data).fit()


def splits(data):
    """Each block of side 5, and the rows that are more than 1 from all of its rows."""
    for _, test in data.groupby([data.long // 5, data.lat // 5]):
        east = np.subtract.outer(data.long.to_numpy(), test.long.to_numpy())
        north = np.subtract.outer(data.lat.to_numpy(), test.lat.to_numpy())
        yield data[np.hypot(east, north).min(axis=1) > 1], test


def errors(data):
    return [test.y - smf.ols("y ~ x", train).fit().predict(test) for train, test in splits(data)]


def test_it_keeps_every_promise(fit):
    check_model(fit, folds=SpatialBlocks())


@pytest.mark.parametrize("method", ["auto", "refit"])
def test_it_agrees_with_a_plain_loop(data, fit, method):
    result = cvkit.cv(fit, folds="spatial_blocks", method=method)
    by_block = errors(data.dropna())
    losses = pd.concat(by_block) ** 2
    blocks = np.repeat(range(len(by_block)), [len(each) for each in by_block])
    constant = smf.ols("y ~ 1", losses.to_frame("y"))
    mean = constant.fit(cov_type="cluster", cov_kwds={"groups": blocks})
    assert result.value == pytest.approx(losses.mean())
    assert result.se == pytest.approx(mean.bse.item())


def test_inner_folds_are_blocks_with_a_buffer(data, fit):
    seen = []

    def record(training):
        seen.append((training.data, training.cross_validate(training.inner_folds()).value))
        return training

    cvkit.cv(fit, folds=SpatialBlocks(), select=record)
    rows, value = min(seen, key=lambda each: len(each[0]))
    assert len(rows) < fit.nobs
    assert value == pytest.approx((pd.concat(errors(rows)) ** 2).mean())


@pytest.mark.parametrize(
    ("scheme", "message"),
    [
        (SpatialBlocks(size=100), "one block"),
        (SpatialBlocks(buffer=100), "no training rows"),
        (SpatialBlocks(("east", "lat")), "cannot be placed"),
    ],
)
def test_impossible_blocks_are_refused(fit, scheme, message):
    with pytest.raises(ValueError, match=message):
        cvkit.cv(fit, folds=scheme)
