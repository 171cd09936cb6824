"""Building blocks for plugins that estimate mixed models in another way."""

from cvkit_mixed.engine.bfgs import Start
from cvkit_mixed.engine.design import Grouping, RandomDesign
from cvkit_mixed.engine.laplace import fit_glm
from cvkit_mixed.engine.linear import CrossProducts, LinearObjective, LinearSolution
from cvkit_mixed.engine.search import Evaluate, Objective, lifted, search
from cvkit_mixed.families import Family, Outcome
from cvkit_mixed.generalised_problem import GeneralisedProblem
from cvkit_mixed.problems import Fits, FullFit, Problem, training_rows
