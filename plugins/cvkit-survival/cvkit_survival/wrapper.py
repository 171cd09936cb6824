"""The user's way of asking about one point in time."""

from dataclasses import dataclass
from math import inf
from numbers import Real
from typing import Any


@dataclass(frozen=True, eq=False)
class AtHorizon:
    """What `at_horizon` returns.

    Attributes:
        model: The model of the time to an event.
        horizon: The time by which the event is predicted.
    """

    model: Any
    horizon: float


def at_horizon(model: Any, horizon: float) -> AtHorizon:
    """Read a survival model as a model of the binary outcome "event by ``horizon``".

    Pass the result to `cvkit.cv`, `cvkit.compare` or `cvkit.validate`. It predicts one minus the
    survival function, and rows are weighted by the inverse of their probability of being followed
    for long enough.

    Args:
        model: A ``PHReg`` fit, a lifelines fitter, a scikit-survival estimator, or a function of
            the training rows that returns one of these.
        horizon: A time, in the units of the response.
    """
    if isinstance(horizon, bool) or not isinstance(horizon, Real) or not 0 < float(horizon) < inf:
        raise ValueError(
            f"horizon={horizon!r} is not a time. Use a positive number, in the units of the "
            "response, such as 1825 for five years in days."
        )
    return AtHorizon(model.model if isinstance(model, AtHorizon) else model, float(horizon))
