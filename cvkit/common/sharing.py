"""Work that several models of one frame need only once."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

Found = TypeVar("Found")

_known: ContextVar[dict[Hashable, tuple[Any, Any]] | None] = ContextVar("known", default=None)


@contextmanager
def sharing() -> Iterator[None]:
    """Let `shared` remember. No user's code that could edit a frame may run inside."""
    token = _known.set({})
    try:
        yield
    finally:
        _known.reset(token)


def shared(frame: Any, key: Hashable, find: Callable[[], Found]) -> Found:
    """``find()``, or inside `sharing` what it first gave for this very frame and this key."""
    if (known := _known.get()) is None:
        return find()
    if (id(frame), key) not in known:
        known[id(frame), key] = frame, find()  # keeping the frame keeps its id from being reused
    return known[id(frame), key][1]
