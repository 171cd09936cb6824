"""check_model catches a plugin's faults, even those that give plausible numbers."""

import os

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


def editing_refit(self, data):
    data["x"] = data.x + 0.0001
    return Slope.of(data)


def overwriting_refit(self, model, data):
    model.slope = Slope.of(data).slope
    return model


class Leaky(SlopeFolds):
    def slopes(self, folds):
        return super().slopes(folds)[[0] * len(folds)]  # right only in batches of one


def bound_to(process):
    return lambda self, model, data: model.slope * data.x * (os.getpid() == process)


@pytest.mark.parametrize(
    ("hooks", "promise"),
    [
        ({"refit": editing_refit}, "inputs unchanged.*frame"),
        ({"refit": overwriting_refit}, "inputs unchanged.*model"),
        ({"refit": lambda self, data: Slope.of(data[data.x > 0])}, "Refitting all rows"),
        (
            {"predict": lambda self, model, data: model.slope * data.x.sort_index().to_numpy()},
            "order of the rows",
        ),
        ({"predict": lambda self, data: data.x - data.x.mean()}, "other rows"),
        ({"predict": lambda self, data: data.x + data.y / 9}, "read the response"),
        ({"fold_solver": lambda self, data: Leaky(data)}, "fast solver.*batches of 2"),
        (
            {"predict": bound_to(os.getpid())},
            "worker process",
        ),
        (
            {
                "describe": lambda self, model: cvkit.ModelInfo(model.data, classes="abc"),
                "response": lambda self, data: data.g,
                "predict": lambda self, data: np.full((len(data), 3), 0.3),
            },
            "sum to one",
        ),
    ],
)
def test_check_model_names_the_broken_promise(data, register, hooks, promise):
    register(variant(**hooks))
    with pytest.raises(BrokenPromise, match=promise):
        check_model(Slope.of(data))


def test_check_model_passes_a_sound_plugin(data, register):
    register(variant(fold_solver=lambda self, data: SlopeFolds(data)))
    assert check_model(Slope.of(data)) is None
