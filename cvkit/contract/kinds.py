"""Kinds of prediction."""

from collections.abc import Callable
from typing import Any, Literal, Self, TypeAlias

import numpy as np

from cvkit.common.arrays import Array

Kind: TypeAlias = str
"""A kind of prediction: a `PredictionKind`, or the name of a built-in one."""


class PredictionKind(str):
    """What a model is asked to predict for each row.

    It equals its name, or with parameters ``"name@value"``, so hooks may compare it with strings.

    Args:
        name: What `ModelInfo.kinds` lists.
        *parameters: Numbers that say more, such as a quantile's probability.
        shape: The shape of one row's prediction; ``"classes"`` for a column for each class.
        mixing: How predictions at several levels of a factor are averaged when a row's own level
            is absent from training: as they are, as logarithms, or None if they cannot be.
        on_response_scale: Whether the inverse of a transformed response takes it back to the
            original scale. Any other kind is refused once the response is transformed.
        reads_response: Whether it depends on the row's own response, as a density does.
        has_origin: False if only differences between one fit's predictions mean anything.
    """

    name: str
    parameters: tuple[float, ...]
    shape: tuple[int, ...] | Literal["classes"]
    mixing: Literal["mean", "log"] | None
    on_response_scale: bool
    reads_response: bool
    has_origin: bool

    def __new__(
        cls,
        name: str,
        *parameters: float,
        shape: tuple[int, ...] | Literal["classes"] = (),
        mixing: Literal["mean", "log"] | None = "mean",
        on_response_scale: bool = False,
        reads_response: bool = False,
        has_origin: bool = True,
    ) -> Self:
        values = ",".join(f"{each:.12g}" for each in parameters)
        kind = super().__new__(cls, f"{name}@{values}" if parameters else name)
        kind.name, kind.parameters, kind.shape, kind.mixing = name, parameters, shape, mixing
        kind.on_response_scale, kind.reads_response = on_response_scale, reads_response
        kind.has_origin = has_origin
        return kind

    def __getnewargs__(self) -> tuple[Any, ...]:
        return self.name, *self.parameters

    @staticmethod
    def of(kind: Kind) -> "PredictionKind":
        """The kind itself, or the built-in one that a string names."""
        if isinstance(kind, PredictionKind):
            return kind
        if kind in _BUILT_IN:
            return _BUILT_IN[kind]
        if str(kind).startswith("quantile@"):
            return quantiles(*map(float, kind.partition("@")[2].split(",")))
        raise ValueError(
            f"kind={kind!r} is not a kind of prediction. Use one of {', '.join(_BUILT_IN)} and "
            "quantile@q, or make a cvkit.PredictionKind."
        )


def quantiles(*probabilities: float) -> PredictionKind:
    """Quantiles of the predictive distribution: a column for each, if there are several."""
    shape = (len(probabilities),) if len(probabilities) > 1 else ()
    return PredictionKind("quantile", *probabilities, shape=shape, on_response_scale=True)


def at_quantiles(kind: Kind, quantile: Callable[[float], Array]) -> Array:
    """Predictions of a ``"quantile"`` kind, from a function of one probability."""
    found = [quantile(probability) for probability in PredictionKind.of(kind).parameters]
    return found[0] if len(found) == 1 else np.stack(found, axis=-1)


MEAN = PredictionKind("mean", on_response_scale=True)
PROBABILITY = PredictionKind("probability", shape="classes")
LOG_DENSITY = PredictionKind("log_density", mixing="log", reads_response=True)
DEVIANCE = PredictionKind("deviance", reads_response=True)
SCORE = PredictionKind("score", on_response_scale=True)
LABEL = PredictionKind("label", mixing=None)
_BUILT_IN: dict[str, PredictionKind] = {
    kind: kind for kind in (MEAN, PROBABILITY, LOG_DENSITY, DEVIANCE, SCORE, LABEL)
}
