"""Making a fit repeatable, in any process, without disturbing the user's random numbers."""

import threading
from typing import Any

import numpy as np
from sklearn.base import clone

_SEED = 0


def seeded_clone(estimator: Any) -> Any:
    """An unfitted copy in which every ``random_state`` that was None is fixed."""
    copy = clone(estimator)
    unseeded = [
        name
        for name, value in copy.get_params().items()
        if value is None and name.rpartition("__")[2] == "random_state"
    ]
    return copy.set_params(**dict.fromkeys(unseeded, _SEED))


class _GlobalGenerator:
    """Seeds numpy's global generator, and puts its state back when the last thread leaves.

    Some parts of an estimator take no seed from it: a shuffling splitter, or a score function
    such as ``mutual_info_classif``.
    """

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0
        self._state: Any = None

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._state = np.random.get_state(legacy=False)  # noqa: NPY002
            self._users += 1
            np.random.seed(_SEED)  # noqa: NPY002

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                np.random.set_state(self._state)  # noqa: NPY002


borrowed_generator = _GlobalGenerator()
