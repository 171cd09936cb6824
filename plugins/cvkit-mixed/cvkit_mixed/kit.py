"""Building blocks for plugins that estimate mixed models in another way."""

from cvkit_mixed.engine.bfgs import Minima, Start, descend
from cvkit_mixed.engine.design import RandomDesign
from cvkit_mixed.engine.glm import fit_glm
from cvkit_mixed.engine.grouping import Grouping
from cvkit_mixed.engine.linear import CrossProducts, LinearObjective, LinearSolution
from cvkit_mixed.engine.objective import Evaluate, Objective
from cvkit_mixed.engine.search import lifted, search
from cvkit_mixed.engine.stacks import inverse_of
from cvkit_mixed.estimator import MixedEstimator
from cvkit_mixed.families import MixedFamily, Responses
from cvkit_mixed.generalised_problem import GeneralisedProblem
from cvkit_mixed.problems import Fits, FullFit, Problem, training_rows
from cvkit_mixed.reading import read_rows
from cvkit_mixed.results import MixedResults

# The names that these classes had in version 0.1.0.
Family, Outcome = MixedFamily, Responses

__all__ = [
    "CrossProducts",
    "Evaluate",
    "Family",
    "Fits",
    "FullFit",
    "GeneralisedProblem",
    "Grouping",
    "LinearObjective",
    "LinearSolution",
    "Minima",
    "MixedEstimator",
    "MixedFamily",
    "MixedResults",
    "Objective",
    "Outcome",
    "Problem",
    "RandomDesign",
    "Responses",
    "Start",
    "descend",
    "fit_glm",
    "inverse_of",
    "lifted",
    "read_rows",
    "search",
    "training_rows",
]
