"""Array types, and ways to keep only a piece of something long in memory."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Rows: TypeAlias = Array | slice

Item = TypeVar("Item")

CACHE_CELLS = 2**16


def blocks(length: int, width: int = 1, cells: int = CACHE_CELLS) -> Iterator[slice]:
    """Cut ``range(length)`` into slices of about ``cells / width`` items."""
    step = max(1, cells // max(1, width))
    for start in range(0, length, step):
        yield slice(start, min(start + step, length))


def copies_apart(groups: Array, copies: Array, clusters: Array) -> Array:
    """Group numbers in which each copy of a cluster has groups of its own.

    Groups that span clusters stay as they are.
    """
    cluster_of = np.zeros(groups.max() + 1, dtype=clusters.dtype)
    cluster_of[groups] = clusters
    nested = (cluster_of[groups] == clusters).all()
    return groups + copies * len(cluster_of) if nested else groups


class Lazy(Sequence[Item]):
    """The sequence of ``make(key)`` for each key. An item is made each time that it is read."""

    def __init__(self, make: Callable[[Any], Item], keys: Sequence[Any]) -> None:
        self._make, self._keys = make, keys

    @staticmethod
    def of(items: Sequence[Item]) -> "Lazy[Item]":
        """Any sequence as a lazy one."""
        return items if isinstance(items, Lazy) else Lazy(_itself, items)

    def __len__(self) -> int:
        return len(self._keys)

    def __getitem__(self, place: Any) -> Any:
        return self.take(place) if isinstance(place, slice) else self.item(place)

    def __iter__(self) -> Iterator[Item]:
        return map(self.item, range(len(self)))

    def item(self, place: int) -> Item:
        """One item."""
        return self._make(self._keys[place])

    def take(self, places: Array | slice) -> "Lazy[Item]":
        """Some of the items, still unmade."""
        keys = self._keys
        return Lazy(
            self._make, keys[places] if isinstance(places, slice) else [keys[p] for p in places]
        )


def _itself(item: Item) -> Item:
    return item
