"""Making a fit repeatable, in any process or thread, and sparing the user's random numbers."""

import pickle
import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from sklearn.base import clone

from cvkit_sklearn.parts import parts_of

_turn = threading.RLock()


def seeded_clone(estimator: Any, seed: int) -> Any:
    """An unfitted copy in which every ``random_state`` that was None is fixed."""
    copy = clone(estimator)
    for part in parts_of(copy):
        if getattr(part, "__dict__", {}).get("random_state", seed) is None:
            part.random_state = seed
    return copy


@contextmanager
def borrowed_generators(seed: int) -> Iterator[None]:
    """Seed the global generators of numpy and Python, and put their states back afterwards.

    Some parts of an estimator take no seed from it, such as ``mutual_info_classif``. All threads
    share these generators, so they take turns.
    """
    with _turn:
        numpy_state, python_state = np.random.get_state(legacy=False), random.getstate()  # noqa: NPY002
        np.random.seed(seed)  # noqa: NPY002
        random.seed(seed)
        try:
            yield
        finally:
            np.random.set_state(numpy_state)  # noqa: NPY002
            random.setstate(python_state)


def global_state() -> bytes:
    """A value that changes whenever numpy's global generator is drawn from."""
    return pickle.dumps(np.random.get_state(legacy=False))  # noqa: NPY002
