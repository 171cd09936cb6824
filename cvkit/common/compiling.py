"""Compiling loops, for plugins that depend on numba."""

import importlib
from collections.abc import Callable
from typing import Any


def compiled(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """A decorator: ``numba.njit`` with these options, numpy's arithmetic, and a cache on disk."""
    njit = importlib.import_module("numba").njit

    def decorate(function: Callable[..., Any]) -> Any:
        try:
            return njit(function, cache=True, error_model="numpy", **options)
        except RuntimeError:  # no folder is writable
            return njit(function, error_model="numpy", **options)

    return decorate
