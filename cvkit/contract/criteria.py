"""What a criterion is. The named ones are in `cvkit.builtin.criteria`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from math import isclose
from typing import Any, Literal, TypeAlias, get_args

from cvkit.contract.protocols import Kind

ResponseType: TypeAlias = Literal["numeric", "proportion", "binary", "classes"]
Better: TypeAlias = Literal["lower", "higher"] | float


@dataclass(frozen=True)
class Criterion:
    """A way to score predictions. Give either ``loss`` or ``score``.

    Attributes:
        name: The key of ``result[name]``.
        loss: ``(y, yhat) -> array``, one loss per row. Only a criterion with a loss has a bias
            adjustment, a standard error and an interval.
        score: ``(y, yhat) -> float`` for all held-out predictions together. It is also given any
            of these that it names: ``weights``; ``classes``, the labels or None; and
            ``is_probability``, whether the model predicts probabilities.
        kind: The kind of prediction that ``yhat`` is. With ``"probability"``, ``yhat`` has a
            column per class and ``y`` holds column numbers.
        better: ``"lower"``, ``"higher"``, or the ideal value. If it is None, cvkit finds the
            direction by trial.
        responses: The types of response that it suits.
        within_folds: Whether rows may be compared only within a fold. If so, ``score`` also
            takes ``folds``, the fold number of each row.
        finish: A rising function applied to the mean loss and to the limits of its interval.
        for_classes: The criterion that stands in when there are three or more classes.
    """

    name: str
    loss: Callable[[Any, Any], Any] | None = None
    score: Callable[..., Any] | None = None
    kind: Kind = "mean"
    better: Better | None = "lower"
    responses: tuple[ResponseType, ...] = get_args(ResponseType)
    within_folds: bool = False
    finish: Callable[[float], float] | None = None
    for_classes: "Criterion | None" = None

    def __post_init__(self) -> None:
        if callable(self.loss) == callable(self.score):
            raise ValueError(
                f"The criterion {self.name!r} needs exactly one function: "
                "loss= for a loss per row, or score= for one number from all rows."
            )
        if self.kind not in get_args(Kind):
            raise ValueError(
                f"kind={self.kind!r} is not a kind of prediction. Use one of {get_args(Kind)}."
            )
        if isinstance(self.better, str) and self.better not in ("lower", "higher"):
            raise ValueError(
                f"better={self.better!r} is not a direction. Use 'lower', 'higher' or a number."
            )

    def badness(self, value: float) -> float:
        """A number that is lower for the better of two values."""
        if self.better is None or isinstance(self.better, str):
            return -value if self.better == "higher" else value
        return abs(value - self.better)

    def best(self, values: Mapping[Any, float]) -> Any:
        """The first key with the best value. Rounding error does not break a tie."""
        lowest = min(map(self.badness, values.values()))
        return next(k for k, v in values.items() if isclose(self.badness(v), lowest, rel_tol=1e-10))


def name_of(function: Callable[..., Any]) -> str:
    """A function's name, without the brackets of ``<lambda>``."""
    return str(getattr(function, "__name__", type(function).__name__)).strip("<>")


def casewise(
    loss: Callable[[Any, Any], Any],
    *,
    kind: Kind = "mean",
    name: str | None = None,
    better: Better = "lower",
) -> Criterion:
    """Make a criterion from a loss per row, so that it has an adjustment and a standard error.

    Args:
        loss: ``(y, yhat) -> array``, with one number for each row.
        kind: The kind of prediction that ``yhat`` is: see `Criterion`.
        name: By default the function's name.
        better: ``"lower"`` or ``"higher"``.
    """
    return Criterion(name or name_of(loss), loss=loss, kind=kind, better=better)


def squared_error(y: Any, yhat: Any) -> Any:
    """The loss whose all-rows mean a fold solver may give in closed form."""
    return (y - yhat) ** 2
