import matplotlib
import pytest
import statsmodels.formula.api as smf
from hypothesis import settings
from support import line

import cvkit

matplotlib.use("agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture
def data():
    return line()


@pytest.fixture
def fit(data):
    return smf.ols("y ~ x + g", data).fit()


@pytest.fixture
def register():
    """``cvkit.register``, undone after the test."""
    added = []

    def add(plugin, name=None):
        added.append(cvkit.register(plugin, name))
        return plugin

    yield add
    for plugin in added:
        cvkit.unregister(plugin)
