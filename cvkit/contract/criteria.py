"""What a criterion is. The named ones are in `cvkit.builtin.criteria`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from math import inf, isclose
from typing import Any, Literal, NamedTuple, TypeAlias

from cvkit.common.arrays import Array
from cvkit.contract.folds import Folds
from cvkit.contract.kinds import Kind, PredictionKind

Better: TypeAlias = Literal["lower", "higher"] | float


class SplitScores(NamedTuple):
    """One criterion's figures from every split, for a scheme or the criterion to combine.

    The three arrays have an entry for each split. Each is NaN unless it was asked for, and where
    a split's rows do not define the criterion.

    Attributes:
        y: The response of all rows, as the criterion reads it.
        weights: The rows' weights in the score, if any.
        full: The criterion of the fit to all rows, on those rows.
        held_out: Computes the criterion of all the held-out predictions together.
        on_all_rows: The criterion of each split's fit, on all rows.
        on_training_rows: The same on its training rows, each as often as it was drawn.
        on_left_out_rows: The same on the other rows.
        no_information: Computes the criterion when predictions have nothing to do with responses.
    """

    criterion: "Criterion"
    folds: Folds
    y: Array
    weights: Array | None
    full: float
    held_out: Callable[[], float]
    on_all_rows: Array
    on_training_rows: Array
    on_left_out_rows: Array
    no_information: Callable[[], float]


@dataclass(frozen=True)
class Criterion:
    """A way to score predictions. Give either ``loss`` or ``score``.

    Attributes:
        name: The key of ``result[name]``.
        loss: ``(y, yhat) -> array``, one loss per row. Only a criterion with a loss has a bias
            adjustment and a nested interval.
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
        influence: Gives a ``score`` a standard error. It takes the same arguments, and ``value``
            if it names that, and returns a number for each row whose weighted mean moves as the
            score does.
        bounds: The range of the score or of the mean loss, to which an interval is clipped.
        of_probabilities: Whether it reads the mean of a binary response as a probability.
        no_information: The score of predictions that have nothing to do with the response.
        batch: A quicker ``score`` for many splits: ``(y, yhat, weights) -> (w, m)``, where
            ``yhat`` is (m, n) and ``weights`` is (w, m, n). It gives NaN where there is no value.
        combine: Makes the cross-validated value from each split's score on all rows and on its
            training rows, in place of scoring the held-out predictions.
        versions: Criteria of the same name for other types of response.
        is_linear: Whether ``loss`` is linear in ``yhat`` and does not read ``y``, so that the mean
            loss is the loss of the mean prediction. A fast path may know that mean.
    """

    name: str
    loss: Callable[[Any, Any], Any] | None = None
    score: Callable[..., Any] | None = None
    kind: Kind = "mean"
    better: Better | None = "lower"
    responses: tuple[str, ...] = ("numeric", "proportion", "binary", "classes")
    within_folds: bool = False
    finish: Callable[[float], float] | None = None
    for_classes: "Criterion | None" = None
    influence: Callable[..., Any] | None = None
    bounds: tuple[float, float] = (-inf, inf)
    of_probabilities: bool = False
    no_information: float | None = None
    batch: Callable[..., Any] | None = None
    combine: Callable[[SplitScores], float] | None = None
    versions: tuple["Criterion", ...] = ()
    is_linear: bool = False

    def __post_init__(self) -> None:
        if callable(self.loss) == callable(self.score):
            raise ValueError(
                f"The criterion {self.name!r} needs exactly one function: "
                "loss= for a loss per row, or score= for one number from all rows."
            )
        object.__setattr__(self, "kind", PredictionKind.of(self.kind))
        if isinstance(self.better, str) and self.better not in ("lower", "higher"):
            raise ValueError(
                f"better={self.better!r} is not a direction. Use 'lower', 'higher' or a number."
            )

    def for_types(self, types: Sequence[str]) -> "Criterion | None":
        """The version for the first of these types of response that has one."""
        for each in types:
            for version in (self, *self.versions):
                if each == "classes" and version.for_classes is not None:
                    version = version.for_classes
                if each in version.responses:
                    return (
                        version if version.name == self.name else replace(version, name=self.name)
                    )
        return None

    def badness(self, value: float) -> float:
        """A number that is lower for the better of two values."""
        if self.better is None or isinstance(self.better, str):
            return -value if self.better == "higher" else value
        return abs(value - self.better)

    def best(self, values: Mapping[Any, float]) -> Any:
        """The first key with the best value. Rounding error does not break a tie."""
        lowest = min(map(self.badness, values.values()))
        return next(k for k, v in values.items() if isclose(self.badness(v), lowest, rel_tol=1e-10))

    def within(self, margin: float, values: Mapping[Any, float]) -> list[Any]:
        """The keys, in their order, whose values are no more than ``margin`` from the best."""
        lowest = min(map(self.badness, values.values()))
        return [key for key, value in values.items() if self.badness(value) <= lowest + margin]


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
