"""The entry point: it makes ``select="lasso"`` and ``select="ridge"`` work without an import."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import cvkit
from cvkit_elastic_net.step import ElasticNet


@cvkit.hookimpl
def cvkit_selection_procedures() -> Mapping[str, Callable[..., Any]]:
    return {"lasso": ElasticNet, "ridge": partial(ElasticNet, l1_ratio=0.0)}
