"""A small model and its plugin, for tests to subclass and break."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

import cvkit
from cvkit import hookimpl


@dataclass
class Slope:
    """A line through the origin."""

    data: pd.DataFrame
    slope: float

    @classmethod
    def of(cls, data):
        return cls(data, data.x @ data.y / (data.x @ data.x))


class SlopeFolds(cvkit.FoldSolver):
    def __init__(self, data):
        self.x, self.y = data.x.to_numpy(), data.y.to_numpy()

    def slopes(self, folds):
        mask = folds.training_mask(slice(0, folds.n))
        return mask @ (self.x * self.y) / (mask @ self.x**2)

    def solve(self, folds):
        slopes = self.slopes(folds)
        return cvkit.Solution(lambda kind, block: np.outer(slopes, self.x[block]))


class Toy:
    @hookimpl
    def cvkit_describe(self, model):
        return cvkit.ModelInfo(model.data) if isinstance(model, Slope) else None

    @hookimpl
    def cvkit_response(self, data):
        return data.y

    @hookimpl
    def cvkit_refit(self, data):
        return Slope.of(data)

    @hookimpl
    def cvkit_predict(self, model, data):
        return model.slope * data.x


def variant(**hooks):
    """The toy plugin with some hooks replaced or added."""
    return type("Variant", (Toy,), {f"cvkit_{name}": hookimpl(f) for name, f in hooks.items()})
