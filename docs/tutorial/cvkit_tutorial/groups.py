"""A mixed model: random intercepts, with the variances estimated by moments."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

import cvkit


@dataclass
class GroupMeans:
    data: pd.DataFrame
    y: str
    group: str

    def __post_init__(self) -> None:
        self.data = self.data.dropna(subset=[self.y, self.group])
        groups = self.data.groupby(self.group, observed=True)[self.y]
        noise = groups.var().mean() / groups.size()  # of each group's mean
        between = max(groups.mean().var() - noise.mean(), 0)
        self.mean = groups.mean().mean()
        self.effects = between / (between + noise) * (groups.mean() - self.mean)


@cvkit.hookimpl
def cvkit_describe(model: object) -> cvkit.ModelInfo | None:
    if not isinstance(model, GroupMeans):
        return None
    return cvkit.ModelInfo(data=model.data, response=model.y, groups=(model.group,))


@cvkit.hookimpl
def cvkit_response(model: GroupMeans, data: pd.DataFrame) -> pd.Series:
    return data[model.y]


@cvkit.hookimpl
def cvkit_refit(model: GroupMeans, data: pd.DataFrame) -> GroupMeans:
    return GroupMeans(data, model.y, model.group)


@cvkit.hookimpl
def cvkit_predict(model: GroupMeans, data: pd.DataFrame, random_effects: bool) -> np.ndarray:
    if not random_effects:
        return np.full(len(data), model.mean)
    return model.mean + model.effects.reindex(data[model.group], fill_value=0).to_numpy()
