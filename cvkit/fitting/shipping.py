"""Pickling for workers.

cloudpickle sends a function with the globals that its code names. A formula names more of them
inside a string, as in ``"y ~ np.log(x)"``, so those are sent after it.
"""

import io
import pickle
import re
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
import numpy as np


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.functions: list[FunctionType] = []

    def reducer_override(self, thing: Any) -> Any:
        reduced = super().reducer_override(thing)
        if isinstance(thing, FunctionType) and reduced is not NotImplemented:  # sent by value
            self.functions.append(thing)
        return reduced


def pack(job: Any) -> bytes:
    file = io.BytesIO()
    pickler = _Pickler(file)
    pickler.dump(job)
    while pickler.functions:
        function = pickler.functions.pop()
        pickler.dump((function, _named_in_formulas(function)))
    return file.getvalue()


def unpack(parcel: Any) -> Any:
    unpickler = pickle.Unpickler(io.BytesIO(parcel))
    job = unpickler.load()
    with suppress(EOFError):
        while True:
            function, names = unpickler.load()
            function.__globals__.update(names)
    return job


def _named_in_formulas(function: FunctionType) -> dict[str, Any]:
    scope = function.__globals__
    if scope.get("__name__", "").startswith("cvkit"):
        return {}
    cells = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # not yet assigned
            cells.append(cell.cell_contents)
    strings = _strings([function.__code__, function.__defaults__, cells], scope)
    text = " ".join(each for each in strings if each != function.__doc__)
    found = {name: scope[name] for name in re.findall(r"\w+", text) if name in scope}
    # A word may match a global by chance, so leave out whatever might be large or not pickle.
    return {name: value for name, value in found.items() if _is_plain(value)}


def _is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(np.isscalar, value))
    if isinstance(value, np.ndarray):
        return value.size <= 1000
    return np.isscalar(value) or isinstance(value, ModuleType | FunctionType | np.ufunc | type)


def _strings(thing: Any, scope: dict[str, Any]) -> Iterator[str]:
    if isinstance(thing, str):
        yield thing
    elif isinstance(thing, CodeType):
        yield from _strings([thing.co_consts, [scope.get(name) for name in thing.co_names]], scope)
    elif isinstance(thing, list | tuple):
        for each in thing[:1000]:
            yield from _strings(each, scope)
