"""Fast, exact cross-validation of regression models and of model selection."""

from cvkit.criteria import Criterion, casewise
from cvkit.errors import CVWarning, FoldError, PluginError, UnsupportedModelError
from cvkit.folds import Folds
from cvkit.hookspecs import hookimpl
from cvkit.notes import note
from cvkit.protocols import Design, Estimates, FoldSolver, ModelInfo, Solution, Term
from cvkit.rseed import RSeed
