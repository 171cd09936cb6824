"""Running batches here, or through joblib on whichever backend is active."""

import os
import sys
import uuid
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from cvkit.common.arrays import Array, blocks
from cvkit.common.notes import users_filters
from cvkit.fitting.progress import Progress
from cvkit.models import registry

Task = TypeVar("Task")
_ATTEMPTS = 3
_received: dict[str, Any] = {}  # in a worker: the latest job, and its settings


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

    from cvkit.fitting.shipping import pack

    # joblib ships an array once, by memory map or by Dask's scatter, however many tasks share it.
    settings = [*registry.worker_settings(), partial(_filtering, os.getpid(), users_filters())]
    pickled, token = pack((job, settings)), uuid.uuid4().hex
    streams = joblib.parallel.get_active_backend()[0].supports_return_generator
    chunks = [tasks[part] for part in blocks(len(tasks), 16 * count, len(tasks))]
    for attempts_left in reversed(range(_ATTEMPTS)):
        parcel = np.frombuffer(pickled, dtype=np.uint8)
        calls = [joblib.delayed(_work)(token, parcel, list(chunk)) for chunk in chunks]
        try:
            with _blas().limit(limits=1):
                parallel = joblib.Parallel(
                    n_jobs, return_as="generator" if streams else "list", max_nbytes=2**12
                )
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
    received = _received.get(token)
    if received is None:
        from cvkit.fitting.shipping import unpack

        received = unpack(parcel.data)
        _received.clear()
        _received[token] = received
        _blas.cache_clear()  # the job may have loaded another library
    job, settings = received
    with _blas().limit(limits=1), ExitStack() as contexts:
        for setting in settings:
            contexts.enter_context(setting())
        return [job(task) for task in tasks]


@contextmanager
def _filtering(process: int, filters: list[Any]) -> Iterator[None]:
    """The caller's warning filters, in another process. Threads share them already."""
    with ExitStack() as context:
        if os.getpid() != process:
            context.enter_context(warnings.catch_warnings())
            warnings.filters = list(filters)
        yield


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
