"""Fast, exact cross-validation of regression models and of model selection."""

from importlib import import_module
from types import ModuleType

from cvkit.api import compare, cv
from cvkit.criteria import Criterion, casewise, squared_error
from cvkit.errors import CVWarning, FoldError, PluginError, UnsupportedModelError
from cvkit.folds import Folds
from cvkit.hookspecs import hookimpl
from cvkit.inference import Interval
from cvkit.matrix.plugin import MatrixPlugin
from cvkit.notes import note
from cvkit.protocols import Design, Estimates, FoldSolver, ModelInfo, Selection, Solution, Term
from cvkit.registry import plugins, register, unregister
from cvkit.results.comparison import Comparison
from cvkit.results.repeated import RepeatedResult
from cvkit.results.single import CVResult
from cvkit.rseed import RSeed
from cvkit.selection.best_of import BestOf
from cvkit.selection.stepwise import Stepwise
from cvkit.selection.transform import Transform
from cvkit.training import Training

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
