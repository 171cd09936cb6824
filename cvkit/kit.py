"""Building blocks for plugin authors. It imports scipy and patsy, so import it lazily."""

from cvkit.arrays import Array, Rows, blocks
from cvkit.formulas.predictors import Predictors
from cvkit.formulas.syntax import Formula, factors_of, names_in, parse, quote, split
from cvkit.frames import Sample, as_floats, as_frame, by_position, unknown_column
from cvkit.levels import Levels, average_over_levels
from cvkit.numerics.basis import Basis, outside_row_space, whiten
from cvkit.numerics.downdates import Downdates
from cvkit.numerics.newton import Optimum, maximise, solve_together
from cvkit.numerics.products import fold_grams, gram, own_products, row_blocks, take_rows
from cvkit.protocols import Kind, NewGroups
