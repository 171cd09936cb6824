"""Generalised linear mixed models by penalised quasi-likelihood, with AR(1) errors."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cvkit_glmm_pql.model import AR1, PQLResults, glmm_pql

__version__ = "0.2.0"
__all__ = ["AR1", "PQLResults", "glmm_pql"]


def __getattr__(name: str) -> Any:
    # The plugin is loaded for every model, and the engine only for its own.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.model"), name)


def __dir__() -> list[str]:
    return __all__
