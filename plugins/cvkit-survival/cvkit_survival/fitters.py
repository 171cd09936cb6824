"""Survival models that are fitted by their own library."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from cvkit import Estimates, ModelInfo, note
from cvkit.kit import Array, Kind, Sample, as_floats, unknown_column
from cvkit_survival.kinds import horizon_of
from cvkit_survival.response import EVENT, Columns, SurvivalResponse

_SAME_FIT = 1e-3  # of the scores' spread, which allows for an optimiser that stops early
_SEED_GAPS = 5  # a gap this many times that between two seeds is not chance


class Library(ABC):
    """One of a library's models, fitted or not, and how to fit and read others like it."""

    model: Any

    @property
    @abstractmethod
    def name(self) -> str: ...

    @property
    @abstractmethod
    def is_fitted(self) -> bool: ...

    @property
    @abstractmethod
    def kinds(self) -> tuple[Kind, ...]: ...

    @property
    @abstractmethod
    def efron(self) -> bool:
        """Whether its ties follow Efron's rule."""

    @abstractmethod
    def columns(self, response: Any) -> Columns:
        """Where the response is, from the user's ``response=`` and the model's own record."""

    @abstractmethod
    def features(self, offered: list[Any]) -> list[Any]:
        """The columns that it reads; ``offered`` if it has not been told."""

    @abstractmethod
    def fit(self, recipe: "Recipe", data: pd.DataFrame) -> Any:
        """A new model with the same settings, fitted to these rows."""

    @abstractmethod
    def scores(self, fitted: Any, X: pd.DataFrame) -> Any:
        """Numbers that are higher where the event comes sooner."""

    @abstractmethod
    def survival(self, fitted: Any, X: pd.DataFrame, horizon: float) -> Any:
        """The probability of no event by the horizon."""

    @abstractmethod
    def not_reproduced(self) -> None:
        """Refuse, or warn of, a fitted model that `fit` does not give again."""

    def reseeded(self) -> "Library | None":
        """The same model with another seed, if the user left one to chance."""
        return None

    def check_refittable(self) -> None:  # noqa: B027
        """Refuse a model that would carry what it learned from all rows into every fold."""

    def factors(self, data: pd.DataFrame) -> tuple[Any, ...]:
        """The columns whose unseen levels the model cannot predict."""
        return ()

    def needed(self, features: list[Any]) -> list[Any]:
        """The features without which a row cannot be predicted."""
        return []

    def check_named_columns(self, features: list[Any]) -> None:  # noqa: B027
        """Refuse a fitted model that cannot tell these columns apart."""

    def coefficients(self, fitted: Any) -> pd.Series | None:
        return None

    def describe(
        self, data: pd.DataFrame | None, response: Any, reserved: tuple[str, ...]
    ) -> ModelInfo:
        if data is None:
            raise ValueError(
                f"{self.name} keeps no data, so it needs a frame and the names of its response: "
                "cvkit.cv(model, data, response=('time', 'event'))."
            )
        if isinstance(response, np.ndarray):
            raise ValueError(
                f"response is an array of {len(response):,} values, but cvkit needs the names of "
                "the frame's columns: response=('time', 'event')."
            )
        sample = Sample.of(data)
        named = list(response) if isinstance(response, tuple | list) else [response]
        offered = [name for name in data.columns if name not in (*named, *reserved)]
        recipe = Recipe(self, response, self.features(offered), sample.data)
        info = ModelInfo(
            sample.data,
            sample.source,
            name=self.name,
            kinds=self.kinds,
            factors=self.factors(sample.data),
            features=tuple(recipe.features),
            learns=True,
            predicts_in_bulk=True,
            template=recipe,
            standalone=recipe.given_fit if self.is_fitted else None,
        )
        return replace(
            info, prepare=partial(_prepared, info), on_rows=partial(_on_rows, info, response)
        )


@dataclass(frozen=True, eq=False)
class Recipe:
    """A model with the columns that it reads.

    Attributes:
        named: The user's ``response=``.
    """

    library: Library
    named: Any
    features: list[Any]
    data: pd.DataFrame

    @cached_property
    def columns(self) -> Columns:
        return self.library.columns(self.named)

    @cached_property
    def response(self) -> SurvivalResponse:
        return SurvivalResponse.read(self.data, self.columns, efron=self.library.efron)

    def inputs(self, data: pd.DataFrame) -> pd.DataFrame:
        """A copy of the features, under an index with no repeats."""
        for name in self.features:
            if name not in data.columns:
                raise unknown_column(name, data, f"The fitted {self.library.name}")
        return data[self.features].reset_index(drop=True)

    def fit(self, data: pd.DataFrame) -> "FitterFit":
        """Fit the rows of a frame that is indexed by position."""
        if not self.response.values[data.index, EVENT].any():
            note(
                "The training rows have no events, so no model was fitted and every risk is zero. "
                "stratify=True spreads the events over the folds.",
                warn=True,
            )
            return FitterFit(self, None)
        return FitterFit(self, self.library.fit(self, data))

    def given_fit(self) -> "FitterFit":
        if not self.library.is_fitted:
            raise ValueError(
                f"This {self.library.name} is not fitted, so it cannot predict. Call its fit "
                "method first."
            )
        self.library.check_named_columns(self.features)
        return FitterFit(self, self.library.model)


@dataclass(frozen=True, eq=False)
class FitterFit:
    """The library's fit, or None if the training rows had no events."""

    recipe: Recipe
    fitted: Any

    def unwrap(self) -> Any:
        return self.fitted

    def predict(self, data: pd.DataFrame, kind: Kind) -> Array:
        if self.fitted is None:
            return np.zeros(len(data))
        library, X = self.recipe.library, self.recipe.inputs(data)
        if (horizon := horizon_of(kind)) is None:
            return as_floats(library.scores(self.fitted, X))
        return 1 - as_floats(library.survival(self.fitted, X, horizon))

    def estimates(self) -> Estimates | None:
        found = None if self.fitted is None else self.recipe.library.coefficients(self.fitted)
        return None if found is None else Estimates(found)


def _prepared(info: ModelInfo) -> ModelInfo:
    """Fit all rows, and check that against the user's fit if there is one."""
    recipe = info.template
    recipe.library.check_refittable()
    recipe.response.check_events()
    if not recipe.inputs(info.data).shape[1]:
        raise ValueError(
            f"The data has no column for {info.name} to read, besides the response and any that "
            "an argument names. Pass a frame that holds the predictors too."
        )
    fit = recipe.fit(info.data)
    if recipe.library.is_fitted and not _is_reproduced(fit, info.data, info.kinds[0]):
        recipe.library.not_reproduced()
    estimates = fit.estimates()
    return replace(info, fit=fit, n_parameters=estimates and len(estimates.coefficients))


def _is_reproduced(fit: FitterFit, data: pd.DataFrame, kind: Kind) -> bool:
    recipe, ours = fit.recipe, fit.predict(data, kind)
    theirs = FitterFit(recipe, recipe.library.model).predict(data, kind)
    allowed = _SAME_FIT * np.ptp(theirs)
    if np.allclose(ours, theirs, rtol=0, atol=allowed):
        return True
    if (reseeded := recipe.library.reseeded()) is None:
        return False
    by_chance = abs(replace(recipe, library=reseeded).fit(data).predict(data, kind) - ours).max()
    return bool(abs(theirs - ours).max() <= allowed + _SEED_GAPS * by_chance)


def _on_rows(info: ModelInfo, named: Any, frame: pd.DataFrame, response: Any) -> ModelInfo:
    recipe = replace(info.template, named=named if response is None else response)
    recipe.columns.check(frame)
    needed = recipe.inputs(frame)[recipe.library.needed(recipe.features)]
    has_response = frame[recipe.columns.names].notna().all(axis=1).to_numpy()
    complete = has_response & needed.notna().all(axis=1).to_numpy()
    sample = Sample.of(frame, np.flatnonzero(complete))
    recipe = replace(recipe, data=sample.data)
    recipe.response.check_events()
    return replace(
        info,
        data=sample.data,
        source=sample.source,
        rows=sample.rows,
        factors=(),
        template=recipe,
        fit=recipe.given_fit(),
    )
