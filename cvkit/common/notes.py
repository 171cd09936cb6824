"""Notes: things worth telling the user once, however many folds they happen in."""

import re
import threading
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from cvkit.common.errors import CVWarning


class Note(NamedTuple):
    text: str
    warn: bool = False
    fold: Any = None  # its number; once `labelled`, its label
    rows: tuple[int, ...] = ()
    topic: str | None = None  # notes with one topic are merged; by default the text itself
    levels: tuple[str, ...] = ()
    of_estimate: bool = False


_collected: ContextVar[list[Note] | None] = ContextVar("cvkit_notes", default=None)
_unfiltered: ContextVar[bool] = ContextVar("cvkit_unfiltered", default=False)


def note(
    text: str,
    *,
    warn: bool = False,
    fold: int | None = None,
    rows: Iterable[int] = (),
    topic: str | None = None,
    levels: Iterable[Any] = (),
    of_estimate: bool = False,
) -> None:
    """Add a sentence to the result's ``notes``. Equal sentences are merged.

    Args:
        text: A full sentence. cvkit adds the folds and rows that it concerns.
        warn: Whether it changes how the number should be read, and so is also a `CVWarning`.
        fold: The split's place in its batch. Only a fold solver needs to give it.
        rows: Positions of the rows concerned.
        topic: Merges sentences that differ only in their figures. The first is kept.
        levels: The levels of a factor that it concerns.
        of_estimate: Whether it concerns only the model's own estimate, as separation does. Such a
            note on the user's fit is dropped if a step estimates the coefficients instead.
    """
    notes = _collected.get()
    if notes is not None:
        named = tuple(map(repr, levels))
        notes.append(Note(text, warn, fold, tuple(rows), topic, named, of_estimate))
    elif warn:
        warnings.warn(text, CVWarning, stacklevel=2)


class _MatchesWhileUnfiltered(type):
    def __subclasscheck__(cls, category: type) -> bool:
        return _unfiltered.get()


class _Unfiltered(Warning, metaclass=_MatchesWhileUnfiltered):
    """As a filter's category, it matches every warning, but only in the thread that asks."""


def users_filters() -> list[Any]:
    """The warning filters, without the one that cvkit adds."""
    return [each for each in warnings.filters if each[2] is not _Unfiltered]


class _WarningRouter:
    """Turns warnings into notes. Python's filters are global, so threads share one patch."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._patch = ExitStack()
        self._show: Any = None

    def __enter__(self) -> None:
        with self._lock:
            self._users += 1
            if self._users == 1:
                self._patch.enter_context(warnings.catch_warnings())
                warnings.simplefilter("always", _Unfiltered)
                # Last, so that the user's filters hold; it makes a warning show in every fold.
                warnings.simplefilter("always", append=True)
                self._show, warnings.showwarning = warnings.showwarning, self._route

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._patch.close()

    def _route(self, message: Any, category: type[Warning], *where: Any, **more: Any) -> None:
        notes = _collected.get()
        if notes is None:
            self._show(message, category, *where, **more)
        elif not issubclass(category, DeprecationWarning | ResourceWarning):
            text = f"{category.__name__}: {' '.join(str(message).split())}"
            # Optimisers put figures in their messages, which would keep the folds from merging.
            topic = re.sub(r"[-+\d.e]*\d", "", text)
            notes.append(Note(text, warn=not issubclass(category, FutureWarning), topic=topic))


_router = _WarningRouter()


@contextmanager
def collecting(filtered: bool = False) -> Iterator[list[Note]]:
    """Gather the notes and warnings raised inside the block, as data.

    Args:
        filtered: Whether the user's warning filters apply, as they should to the user's code.
    """
    notes: list[Note] = []
    tokens = _collected.set(notes), _unfiltered.set(not filtered)
    try:
        with _router:
            yield notes
    finally:
        _collected.reset(tokens[0])
        _unfiltered.reset(tokens[1])


def is_filtered() -> bool:
    """Whether the user's warning filters apply here."""
    return not _unfiltered.get()


def listing(items: Sequence[Any], most: int = 6) -> str:
    """Items as a phrase for a message, such as ``"a, b, c and 4 more"``."""
    shown = ", ".join(str(item) for item in items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def counted(count: int, noun: str) -> str:
    """A number with its noun, such as ``"1 row"`` or ``"2 rows"``."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def labelled(notes: Iterable[Note], labels: Any, suffix: str = "") -> list[Note]:
    """The notes in the order of their folds, with each fold's label in place of its number."""
    ordered = sorted(notes, key=lambda each: -1 if each.fold is None else each.fold)
    return [
        each if each.fold is None else each._replace(fold=f"{labels[each.fold]}{suffix}")
        for each in ordered
    ]


def merge(notes: Iterable[Note], row_labels: Any) -> list[Note]:
    """One note per topic, naming the levels, folds and rows that it concerns."""
    by_topic: dict[str, list[Note]] = {}
    for each in notes:
        by_topic.setdefault(each.topic or each.text, []).append(each)
    merged = []
    for topic, alike in by_topic.items():
        folds = list(dict.fromkeys(each.fold for each in alike if each.fold is not None))
        rows = sorted({row for each in alike for row in each.rows})
        levels = list(dict.fromkeys(level for each in alike for level in each.levels))
        named = {
            "level": levels,
            "fold": folds,
            "row": row_labels[rows] if rows else [],
        }
        places = [
            f"{noun if len(found) == 1 else noun + 's'} {listing(found)}"
            for noun, found in named.items()
            if len(found)
        ]
        text = alike[0].text
        if places:
            text = f"{text.removesuffix('.')} ({'; '.join(places)})."
        merged.append(Note(text, any(each.warn for each in alike), topic=topic))
    return merged
