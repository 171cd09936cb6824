"""The entry point: it makes ``select="best_subsets"`` work without an import."""

from collections.abc import Callable, Mapping
from typing import Any

import cvkit
from cvkit_best_subsets.step import BestSubsets


@cvkit.hookimpl
def cvkit_selection_procedures() -> Mapping[str, Callable[..., Any]]:
    return {"best_subsets": BestSubsets}
