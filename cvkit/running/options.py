"""The options of a run, checked once."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from cvkit.contract.protocols import NewGroups
from cvkit.fitting.training import Step
from cvkit.models import registry

_CHOICES = {
    "method": ("auto", "refit", "approximate"),
    "new_groups": ("average", "zero"),
    "adjust": (None, True, False),
    "interval": ("auto", "normal", "nested", None),
    "progress": ("auto", True, False),
}


@dataclass(frozen=True, eq=False, kw_only=True)
class Options:
    """See `cvkit.cv`."""

    response: Any = None
    criterion: Any = None
    k: Any = None
    folds: Any = None
    reps: int = 1
    seed: Any = None
    clusters: Any = None
    stratify: Any = None
    weights: Any = None
    select: Any = None
    method: str = "auto"
    new_groups: NewGroups = "average"
    adjust: bool | None = None
    interval: str | None = "auto"
    level: float = 0.95
    plugin: str | None = None
    n_jobs: int | None = None
    progress: bool | str = "auto"

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            value = getattr(self, name)
            if not isinstance(value, str | bool | np.bool_ | None) or value not in choices:
                listed = ", ".join(map(repr, choices))
                raise ValueError(f"{name}={value!r} is not an option. Use one of {listed}.")
        named = self.k is None or (isinstance(self.k, str) and self.k == "loo")
        if not named and not (is_whole(self.k) and self.k >= 2):
            raise ValueError(
                f"k={self.k!r} is not a number of folds. Use a whole number of at least 2, "
                "or k='loo'. Labels and splitters go in folds=."
            )
        if not (is_whole(self.reps) and self.reps >= 1):
            raise ValueError(f"reps={self.reps!r} is not a count. Use a whole number from 1 up.")
        if not (isinstance(self.level, Real) and 0 < self.level < 1):
            raise ValueError(
                f"level={self.level!r} is not a confidence level. Use a number between 0 and 1, "
                "such as 0.95."
            )
        if self.n_jobs is not None and not (is_whole(self.n_jobs) and self.n_jobs):
            raise ValueError(
                f"n_jobs={self.n_jobs!r} is not a number of workers. Use a positive whole "
                "number, or -1 for all cores."
            )
        if self.folds is not None:
            self._check_given_folds()

    def _check_given_folds(self) -> None:
        stratified = self.stratify is not None and self.stratify is not False
        drawing = {"k": self.k is not None, "reps": self.reps > 1, "stratify": stratified}
        for name, given in drawing.items():
            if given:
                raise ValueError(
                    f"{name}= governs how folds are drawn, but folds= already fixes them. "
                    "Pass one or the other."
                )

    def steps(self) -> Sequence[Step]:
        """``select=`` as a list of steps."""
        if self.select is None:
            return ()
        steps = []
        for each in self.select if isinstance(self.select, list | tuple) else [self.select]:
            each = registry.procedure(each)() if isinstance(each, str) else each
            if isinstance(each, type) or not callable(each):
                raise TypeError(
                    f"select={each!r} is not a selection step. Give a name such as 'stepwise', "
                    "an object such as cvkit.Stepwise(), a function of a Training, or a list."
                )
            steps.append(each)
        return steps


def is_whole(value: Any) -> bool:
    """Whether a value is an integer, and not merely a truth value."""
    return isinstance(value, Integral) and not isinstance(value, bool)
