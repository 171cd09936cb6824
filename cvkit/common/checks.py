"""Checks on arguments."""

from collections.abc import Iterable, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np


def is_whole(value: Any, least: float = -np.inf) -> bool:
    """Whether a value is an integer of at least this size, and not merely a truth value."""
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least


def check_count(name: str, value: Any, least: int = 1, most: float = np.inf) -> None:
    """Refuse an argument that is not a whole number in this range."""
    if not is_whole(value, least):
        raise ValueError(f"{name}={value!r} is not a count. Use a whole number from {least} up.")
    if value > most:
        raise ValueError(f"{name}={value:,} is past the limit of {most:,}. Use fewer.")


def check_choice(name: str, value: Any, choices: Sequence[Any]) -> None:
    """Refuse an argument that is not one of a few words."""
    if not isinstance(value, str | bool | np.bool_ | None) or value not in choices:
        listed = ", ".join(map(repr, choices))
        raise ValueError(f"{name}={value!r} is not an option. Use one of {listed}.")


def check_level(level: Any) -> None:
    """Refuse anything but a confidence level."""
    if not (isinstance(level, Real) and 0 < float(level) < 1):
        raise ValueError(
            f"level={level!r} is not a confidence level. Use a number between 0 and 1, "
            "such as 0.95."
        )


def checked_keep(keep: Any) -> tuple[str, ...]:
    """A step's ``keep=`` as a tuple, from None, one name or several."""
    several = isinstance(keep, Iterable) and not isinstance(keep, str)
    names = () if keep is None else tuple(keep) if several else (keep,)
    if not all(isinstance(name, str) for name in names):
        raise TypeError(
            f"keep={keep!r} holds something that is not a name. Give terms or columns as "
            "strings, such as keep=['age']."
        )
    return names
