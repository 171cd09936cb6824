"""R's random permutations, so that folds can equal those of R's cv package."""

from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Integral

import numpy as np

from cvkit.common.arrays import Array


@dataclass(frozen=True)
class RSeed:
    """A seed that gives exactly the folds of R's ``set.seed(value)``."""

    value: int

    def __post_init__(self) -> None:
        if not isinstance(self.value, Integral) or abs(int(self.value)) >= 2**31:
            raise ValueError(
                f"RSeed({self.value!r}) is not a seed that R accepts. "
                "Use a whole number between -2147483647 and 2147483647."
            )

    def __repr__(self) -> str:
        return f"RSeed({self.value})"


class RGenerator:
    """R's default generator: a Mersenne Twister with rejection sampling."""

    def __init__(self, seed: RSeed) -> None:
        x, scrambled = int(seed.value) % 2**32, []
        for _ in range(51 + 624):
            x = (69069 * x + 1) % 2**32
            scrambled.append(x)
        self._twister = np.random.MT19937(0)
        self._twister.state = {
            "bit_generator": "MT19937",
            "state": {"key": np.array(scrambled[51:], dtype=np.uint32), "pos": 624},
        }
        self._chunks, self.has_drawn = self._top_sixteen_bits(), False

    def _top_sixteen_bits(self) -> Iterator[int]:
        self.has_drawn = True
        while True:
            yield from (self._twister.random_raw(624) >> 16).tolist()

    def below(self, limit: int) -> int:
        """A uniform draw from ``range(limit)``."""
        bits = (limit - 1).bit_length()
        while True:
            draw = 0
            for _ in range(bits // 16 + 1):
                draw = draw << 16 | next(self._chunks)
            draw &= (1 << bits) - 1
            if draw < limit:
                return draw

    def permutation(self, n: int) -> Array:
        """R's ``sample(n)``, counted from zero."""
        pool, drawn = list(range(n)), []
        while pool:
            place = self.below(len(pool))
            drawn.append(pool[place])
            pool[place] = pool[-1]
            pool.pop()
        return np.array(drawn)
