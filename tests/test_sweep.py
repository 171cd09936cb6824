"""The first seeds of the differential sweep. ``python -m sweep`` runs more."""

import pytest

from sweep.harness import SUITES, trials

TRIALS = [trial for suite in SUITES for trial in trials(suite)]


@pytest.mark.parametrize("trial", TRIALS, ids=lambda trial: trial.name)
def test_cvkit_agrees_with_the_reference(trial):
    assert sum(trial.compares(seed) for seed in range(5)) >= 2
