"""Linear and generalised linear mixed models, with fast exact cross-validation."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cvkit_mixed.fitters import MixedResults, glmm, lmm

__version__ = "0.2.0"
__all__ = ["MixedResults", "glmm", "lmm"]


def __getattr__(name: str) -> Any:
    # cvkit imports this package whatever the model, so scipy waits until it is needed.
    if name in __all__:
        return getattr(importlib.import_module("cvkit_mixed.fitters"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
