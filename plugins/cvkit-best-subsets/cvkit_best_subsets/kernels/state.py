"""The memory of a search, all allocated before it starts so that it can pause and resume.

A *candidate* is one or more adjacent columns that enter a model together. A *node* stands for
the models that hold the candidates included so far and any of those that are still *free*.
"""

from typing import NamedTuple

import numpy as np

from cvkit.kit import Array

TIE = 1e-11  # scores this close, relatively, are equal

NODE = np.dtype(
    [
        ("free", np.int64),  # free columns; the response comes after them
        ("rank", np.int64),  # their rank
        ("charged", np.int64),  # coefficients that the included candidates pay for
        ("branched", np.int64),  # whether the models with the first free candidate are done
        ("rss_none", np.float64),  # RSS with no free column
        ("rss_all", np.float64),  # RSS with every free column
        ("overlap", np.float64),  # see `measures`
        ("slack", np.float64),  # v'Nv, likewise
        ("best_single", np.float64),  # the most that any one free column takes off rss_none
    ]
)
COLUMN = np.dtype(
    [
        ("identity", np.int64),  # its place in the problem's matrix
        ("candidate", np.int64),
        ("end_row", np.int64),  # it is zero from this row down
        ("loss", np.float64),  # of its candidate
        ("contribution", np.float64),  # of its candidate, per column
        ("gain", np.float64),  # of its candidate, per column
        ("priority", np.float64),
    ]
)


class Rules(NamedTuple):
    """What a search minimises: ``max(RSS, floor) * scale[charged] + offset[charged]``."""

    scale: Array
    offset: Array
    floor: float
    tolerance: float  # a column no longer than this, given earlier ones, is aliased
    widths: Array  # the number of columns of each candidate
    widest: int
    needs: Array  # needs[a, b]: a may be included only with b
    hierarchical: bool  # whether any candidate needs another
    charge_rank: bool  # whether aliased columns are free of charge
    max_size: int
    each_size: bool


class Stack(NamedTuple):
    """The nodes on the path from the root. That at depth d has included d candidates."""

    nodes: Array
    matrices: Array  # the free columns and the response, given the included, in echelon form
    columns: Array
    roots: Array  # by column identity: its row of L; infinite if it is replaceable


class Scratch(NamedTuple):
    """Working space, whose contents mean nothing between calls."""

    inverse: Array
    square: Array  # C
    effects: Array  # z
    places: Array  # the place in the node of each row of C
    factor: Array
    vectors: Array
    order: Array
    columns: Array
    members: Array


class Winners(NamedTuple):
    """The best model so far: one for each size, or one in all."""

    scores: Array
    rss: Array
    charged: Array
    members: Array
