"""Fast, exact cross-validation of regression models and of model selection."""

from importlib import import_module
from types import ModuleType

from cvkit.api import compare, cv
from cvkit.common.errors import CVWarning, FoldError, PluginError, UnsupportedModelError
from cvkit.common.notes import note
from cvkit.contract.criteria import Criterion, casewise, squared_error
from cvkit.contract.folds import Folds
from cvkit.contract.hookspecs import hookimpl
from cvkit.contract.protocols import (
    Design,
    Estimates,
    FoldSolver,
    ModelInfo,
    Selection,
    Solution,
    Term,
)
from cvkit.fitting.training import Training
from cvkit.matrix.plugin import MatrixPlugin
from cvkit.models.registry import plugins, register, unregister
from cvkit.results.comparison import Comparison
from cvkit.results.repeated import RepeatedResult
from cvkit.results.single import CVResult
from cvkit.scoring.intervals import Interval
from cvkit.selection.best_of import BestOf
from cvkit.selection.stepwise import Stepwise
from cvkit.selection.transform import Transform
from cvkit.splitting.rseed import RSeed

__version__ = "0.1.0"


def __getattr__(name: str) -> ModuleType:
    if name in ("kit", "testing"):  # too heavy to import for everyone
        return import_module(f"cvkit.{name}")
    raise AttributeError(f"module 'cvkit' has no attribute {name!r}")


__all__ = [
    "BestOf",
    "CVResult",
    "CVWarning",
    "Comparison",
    "Criterion",
    "Design",
    "Estimates",
    "FoldError",
    "FoldSolver",
    "Folds",
    "Interval",
    "MatrixPlugin",
    "ModelInfo",
    "PluginError",
    "RSeed",
    "RepeatedResult",
    "Selection",
    "Solution",
    "Stepwise",
    "Term",
    "Training",
    "Transform",
    "UnsupportedModelError",
    "casewise",
    "compare",
    "cv",
    "hookimpl",
    "note",
    "plugins",
    "register",
    "squared_error",
    "unregister",
]
