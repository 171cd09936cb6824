"""Faults in a plugin that give plausible numbers, which check_model must still catch."""

import numpy as np
import pytest
from toy import Slope, SlopeFolds, variant

import cvkit
from cvkit.testing import BrokenPromise, check_model


def weighted(data, weights):
    return Slope(data, (weights * data.x) @ data.y / (weights @ data.x**2))


def test_weights_taken_by_position(data, register):
    weights = data.w.to_numpy()
    register(variant(refit=lambda self, data: weighted(data, weights[: len(data)])))
    with pytest.raises(BrokenPromise, match="another order"):
        check_model(weighted(data, weights))


def test_an_encoding_learned_on_all_rows(data, register):
    centre = data.x.mean()

    def refit(self, data):
        fit = Slope.of(data)
        fit.centre = centre
        return fit

    register(
        variant(refit=refit, predict=lambda self, model, data: model.slope * (data.x - centre))
    )
    with pytest.raises(BrokenPromise, match="mean of x of all rows"):
        check_model(Slope.of(data))


class Declining(SlopeFolds):
    def solve(self, folds):
        return cvkit.Solution(super().solve(folds).predict, declined=np.ones(len(folds), bool))


@pytest.mark.parametrize(
    ("hooks", "evidence"),
    [
        ({"response": lambda self, data: data.y.to_numpy()[::-1]}, "its own response"),
        ({"refit": lambda self, model: Slope.of(model.data)}, "learns from its rows"),
        (
            {"estimates": lambda self, model: cvkit.Estimates({"x": 0, "z": model.slope})},
            "name 'z'",
        ),
        ({"fold_solver": lambda self, data: Declining(data)}, "declines every"),
    ],
)
def test_other_faults(data, register, hooks, evidence):
    register(variant(**hooks))
    with pytest.raises(BrokenPromise, match=evidence):
        check_model(Slope.of(data))
