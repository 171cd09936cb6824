"""Running batches here, or through joblib on whichever backend is active."""

import sys
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from functools import cache
from typing import Any, NamedTuple, TypeVar

import numpy as np

from cvkit.arrays import Array, blocks
from cvkit.progress import Progress

Task = TypeVar("Task")
_ATTEMPTS = 3
_received: dict[str, Callable[[Any], Any]] = {}  # in a worker: the latest job


class Workers(NamedTuple):
    """Who does the work, and who is told of its progress."""

    n_jobs: int | None = 1
    progress: Progress | None = None

    def map(self, job: Callable[[Task], Any], tasks: Sequence[Task]) -> Iterator[Any]:
        """``job(task)`` for each task, in order."""
        # Without joblib imported, no one can have configured a backend.
        if len(tasks) > 1 and self.n_jobs != 1 and (self.n_jobs or "joblib" in sys.modules):
            import joblib

            count = joblib.effective_n_jobs(self.n_jobs)
            if count > 1:
                return _in_parallel(job, tasks, self.n_jobs, count)
        return map(job, tasks)


def _in_parallel(
    job: Callable[[Task], Any], tasks: Sequence[Task], n_jobs: int | None, count: int
) -> Iterator[Any]:
    import joblib

    from cvkit.shipping import pack

    # joblib ships an array once, by memory map or by Dask's scatter, however many tasks share it.
    pickled, token = pack(job), uuid.uuid4().hex
    chunks = [tasks[part] for part in blocks(len(tasks), 16 * count, len(tasks))]
    for attempts_left in reversed(range(_ATTEMPTS)):
        parcel = np.frombuffer(pickled, dtype=np.uint8)
        calls = [joblib.delayed(_work)(token, parcel, chunk) for chunk in chunks]
        try:
            with _blas().limit(limits=1):
                parallel = joblib.Parallel(n_jobs, return_as="generator", max_nbytes=2**12)
                for results in parallel(calls):
                    del chunks[0]
                    yield from results
            return
        except CancelledError:  # a Dask worker died with the only copy of the parcel
            if not attempts_left:
                raise
        finally:
            _received.pop(token, None)


def _work(token: str, parcel: Array, tasks: Sequence[Any]) -> list[Any]:
    job = _received.get(token)
    if job is None:
        from cvkit.shipping import unpack

        job = unpack(parcel.data)
        _received.clear()
        _received[token] = job
        _blas.cache_clear()  # the job may have loaded another library
    with _blas().limit(limits=1):
        return [job(task) for task in tasks]


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
