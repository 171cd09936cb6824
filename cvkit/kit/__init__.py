"""Building blocks for plugin authors. It imports scipy and patsy, so import it lazily."""

from typing import TYPE_CHECKING, Any

from cvkit.common.arrays import Array, Rows, blocks, copies_apart
from cvkit.common.checks import check_choice, checked_keep, is_whole
from cvkit.common.compiling import compiled
from cvkit.common.frames import Sample, as_floats, as_frame, is_numbers, locate, unknown_column
from cvkit.common.notes import collecting, counted, listing
from cvkit.contract.criteria import name_of
from cvkit.contract.description import Effects, NewGroups
from cvkit.contract.design import ColumnSearch
from cvkit.contract.kinds import Kind, at_quantiles
from cvkit.contract.response import most_probable
from cvkit.formulas.predictors import Predictors
from cvkit.formulas.syntax import Formula, factors_of, names_in, parse, split
from cvkit.kit.statsmodels_fits import STOPPED_SHORT, StatsmodelsFit
from cvkit.matrix.estimator import Estimate, Estimator
from cvkit.matrix.fit import MatrixFit, Specification
from cvkit.matrix.iterated import IteratedSolver, Preconditioner
from cvkit.matrix.model import MatrixModel
from cvkit.matrix.search import IteratedSearch
from cvkit.matrix.series import Derivatives, Series
from cvkit.models.claimed import ClaimedModel
from cvkit.models.registry import read_response
from cvkit.numerics.basis import (
    Basis,
    inflation,
    made_positive,
    solve_symmetric,
    whiten,
)
from cvkit.numerics.downdates import Downdates, largest_growth
from cvkit.numerics.newton import Optimum, maximise, solve_together
from cvkit.numerics.products import (
    FoldRows,
    as_run,
    fold_grams,
    gram,
    own_products,
    pair_products,
    squared_norms,
    take_rows,
    weighted_grams,
)
from cvkit.numerics.stacked import stacked_least_squares
from cvkit.results.plots import new_axes, plot_label

Subject = ClaimedModel

if TYPE_CHECKING:
    from cvkit.matrix.families import Family
else:

    def __getattr__(name: str) -> Any:
        if name != "Family":  # it alone imports statsmodels, which takes a second
            raise AttributeError(f"module 'cvkit.kit' has no attribute {name!r}")
        from cvkit.matrix.families import Family

        return Family


__all__ = [
    "STOPPED_SHORT",
    "Array",
    "Basis",
    "ClaimedModel",
    "ColumnSearch",
    "Derivatives",
    "Downdates",
    "Effects",
    "Estimate",
    "Estimator",
    "Family",
    "FoldRows",
    "Formula",
    "IteratedSearch",
    "IteratedSolver",
    "Kind",
    "MatrixFit",
    "MatrixModel",
    "NewGroups",
    "Optimum",
    "Preconditioner",
    "Predictors",
    "Rows",
    "Sample",
    "Series",
    "Specification",
    "StatsmodelsFit",
    "Subject",
    "as_floats",
    "as_frame",
    "as_run",
    "at_quantiles",
    "blocks",
    "check_choice",
    "checked_keep",
    "collecting",
    "compiled",
    "copies_apart",
    "counted",
    "factors_of",
    "fold_grams",
    "gram",
    "inflation",
    "is_numbers",
    "is_whole",
    "largest_growth",
    "listing",
    "locate",
    "made_positive",
    "maximise",
    "most_probable",
    "name_of",
    "names_in",
    "new_axes",
    "own_products",
    "pair_products",
    "parse",
    "plot_label",
    "read_response",
    "solve_symmetric",
    "solve_together",
    "split",
    "squared_norms",
    "stacked_least_squares",
    "take_rows",
    "unknown_column",
    "weighted_grams",
    "whiten",
]
