"""Fast, exact cross-validation of regression models and of model selection."""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

from cvkit.api import compare, cv, validate
from cvkit.common.errors import CVWarning, FoldError, PluginError, UnsupportedModelError
from cvkit.common.notes import note
from cvkit.contract.criteria import Criterion, SplitScores, casewise, squared_error
from cvkit.contract.description import Estimates, ModelInfo
from cvkit.contract.design import Design, Selection, Term
from cvkit.contract.folds import Folds
from cvkit.contract.hookspecs import hookimpl
from cvkit.contract.kinds import PredictionKind
from cvkit.contract.response import NumericResponse, Response
from cvkit.contract.scheme import Combined, Scheme
from cvkit.contract.solver import FoldSolver, Solution
from cvkit.contract.units import Spread, Units
from cvkit.matrix.plugin import MatrixPlugin
from cvkit.models.registry import plugins, register, unregister
from cvkit.results.comparison import Comparison
from cvkit.results.repeated import RepeatedResult
from cvkit.results.single import CVResult
from cvkit.scoring.intervals import Interval
from cvkit.selection.best_of import BestOf
from cvkit.selection.procedure import Selected
from cvkit.selection.stepwise import Stepwise
from cvkit.selection.training import Training
from cvkit.selection.transform import Transform
from cvkit.selection.tuning import InnerScore
from cvkit.splitting.bootstrap import Bootstrap
from cvkit.splitting.k_fold import KFold
from cvkit.splitting.rolling import Rolling
from cvkit.splitting.rseed import RSeed

__version__ = "0.2.0"

if not TYPE_CHECKING:  # a checker that saw __getattr__ would accept any misspelt name

    def __getattr__(name: str) -> ModuleType:
        if name in ("kit", "testing"):  # too heavy to import for everyone
            return import_module(f"cvkit.{name}")
        raise AttributeError(f"module 'cvkit' has no attribute {name!r}")


__all__ = [
    "BestOf",
    "Bootstrap",
    "CVResult",
    "CVWarning",
    "Combined",
    "Comparison",
    "Criterion",
    "Design",
    "Estimates",
    "FoldError",
    "FoldSolver",
    "Folds",
    "InnerScore",
    "Interval",
    "KFold",
    "MatrixPlugin",
    "ModelInfo",
    "NumericResponse",
    "PluginError",
    "PredictionKind",
    "RSeed",
    "RepeatedResult",
    "Response",
    "Rolling",
    "Scheme",
    "Selected",
    "Selection",
    "Solution",
    "SplitScores",
    "Spread",
    "Stepwise",
    "Term",
    "Training",
    "Transform",
    "Units",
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
    "validate",
]
