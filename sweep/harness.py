"""Trials, and running one on one data set."""

import importlib
import pkgutil
import warnings
import zlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sweep import suites

SUITES = [module.name for module in pkgutil.iter_modules(suites.__path__)]


class NoReference(Exception):
    """The reference fit failed, or is not at an optimum, so this data set proves nothing."""


class Trial(NamedTuple):
    """A check that draws one data set from a generator, and asserts that cvkit agrees on it."""

    name: str
    check: Callable[[np.random.Generator], None]

    def compares(self, seed: int) -> bool:
        """Whether the data set of this seed had a reference. A disagreement raises."""
        generator = np.random.default_rng([seed, zlib.crc32(self.name.encode())])
        with warnings.catch_warnings(action="ignore"):
            try:
                self.check(generator)
            except NoReference:
                return False
        return True


def trials(suite: str) -> list[Trial]:
    """The functions of a suite whose names start with ``trial_``."""
    module = importlib.import_module(f"{suites.__name__}.{suite}")
    return [
        Trial(f"{suite}.{name.removeprefix('trial_')}", check)
        for name, check in vars(module).items()
        if name.startswith("trial_")
    ]
