"""Array types, and the cutting of long arrays into pieces that fit the cache."""

from collections.abc import Iterator
from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Rows: TypeAlias = Array | slice

CACHE_CELLS = 2**16


def blocks(length: int, width: int = 1, cells: int = CACHE_CELLS) -> Iterator[slice]:
    """Cut ``range(length)`` into slices of about ``cells / width`` items."""
    step = max(1, cells // max(1, width))
    for start in range(0, length, step):
        yield slice(start, min(start + step, length))
