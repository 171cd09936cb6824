"""How the kernels are compiled and cached."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

from cvkit.kit import compiled

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS: dict[str, Any] = {
    "fastmath": {"reassoc", "contract"},
    "no_cfunc_wrapper": True,
    "_nrt": False,  # kernels allocate nothing, and counting references to views is slow
}


def kernel(function: Function) -> Function:
    """Compile a function that only other kernels call."""
    options: dict[str, Any] = _OPTIONS | {"error_model": "numpy", "no_cpython_wrapper": True}
    return cast(Function, numba.njit(**options)(function))


def entry(function: Function) -> Function:
    """Compile a function that Python calls, and cache it on disk where that is possible."""
    # numba watches only the function's own file, but names the cache after the function.
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    function.__qualname__ += f"_{zlib.crc32(sources):08x}"
    return cast(Function, compiled(nogil=True, **_OPTIONS)(function))
