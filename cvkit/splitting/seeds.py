"""Seeds that can be reported and used again."""

import secrets
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np

from cvkit.splitting.rseed import RSeed

Seed: TypeAlias = int | RSeed


def settle_seed(seed: Any) -> Seed:
    """A seed that can be reported and used again."""
    if seed is None:
        return secrets.randbelow(2**32)
    if isinstance(seed, np.random.Generator):
        return int(seed.integers(2**32))
    if isinstance(seed, RSeed):
        return seed
    if isinstance(seed, Integral) and not isinstance(seed, bool) and int(seed) >= 0:
        return int(seed)
    raise ValueError(
        f"seed={seed!r} is not a seed. Use a whole number that is not negative, "
        "a numpy Generator, or cvkit.RSeed(n)."
    )


def entropy(seed: Seed) -> int:
    """The seed as a number that numpy accepts."""
    return seed.value % 2**32 if isinstance(seed, RSeed) else seed
