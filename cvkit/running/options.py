"""The options of a run, checked once."""

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, TypedDict

from cvkit.common.checks import check_choice, check_count, check_level, is_whole
from cvkit.contract.description import NewGroups
from cvkit.splitting.k_fold import KFold

Method: TypeAlias = Literal["auto", "refit", "approximate"]
IntervalKind: TypeAlias = Literal["auto", "skew-corrected", "normal", "nested"] | None

MOST_REPS = 10_000
_CHOICES = {
    "method": ("auto", "refit", "approximate"),
    "new_groups": ("average", "zero"),
    "adjust": (None, True, False),
    "interval": ("auto", "skew-corrected", "normal", "nested", None),
    "progress": ("auto", True, False),
}


class Keywords(TypedDict, total=False):
    """The options of `cv` other than ``reps``, for type checkers."""

    response: Any
    criterion: Any
    k: int | Literal["loo"] | None
    folds: Any
    seed: Any
    clusters: Any
    stratify: Any
    weights: Any
    select: Any
    method: Method
    new_groups: NewGroups
    adjust: bool | None
    interval: IntervalKind
    level: float
    plugin: str | None
    n_jobs: int | None
    progress: bool | Literal["auto"]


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
    method: Method = "auto"
    new_groups: NewGroups = "average"
    adjust: bool | None = None
    interval: IntervalKind = "auto"
    level: float = 0.95
    plugin: str | None = None
    n_jobs: int | None = None
    progress: bool | str = "auto"

    @classmethod
    def of(cls, caller: str, **keywords: Any) -> "Options":
        """From the keywords that a function passes on."""
        for unknown in keywords.keys() - {"reps", *Keywords.__annotations__}:
            raise TypeError(f"{caller}() has no option {unknown!r}. It takes those of cvkit.cv.")
        return cls(**keywords)

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            check_choice(name, getattr(self, name), choices)
        KFold(self.k)
        check_count("reps", self.reps, most=MOST_REPS)
        check_level(self.level)
        if self.n_jobs is not None and not (is_whole(self.n_jobs) and self.n_jobs):
            raise ValueError(
                f"n_jobs={self.n_jobs!r} is not a number of workers. Use a positive whole "
                "number, or -1 for all cores."
            )
