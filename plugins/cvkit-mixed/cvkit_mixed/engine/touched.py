"""Which levels of a grouping factor each fold holds rows of."""

import numpy as np

from cvkit import Folds
from cvkit.kit import Array
from cvkit_mixed.engine.design import RandomDesign
from cvkit_mixed.engine.grouping import Grouping


def touched_levels(design: RandomDesign, held: Folds) -> tuple[Array, Array, Array]:
    """The pairs of a fold and a leading level that it holds rows of, and each held row's pair."""
    G = design.leader.levels
    pairs, pair = np.unique(held.owner * G + design.leader.codes[held.rows], return_inverse=True)
    return pairs // G, pairs % G, pair


def most_touched(design: RandomDesign, held: Folds) -> int:
    """The most leading levels that any one fold holds rows of."""
    return int(np.bincount(level_counts(design.leader, held)[0] // design.leader.levels).max())


def level_counts(grouping: Grouping, held: Folds) -> tuple[Array, Array]:
    """``fold * levels + level`` for each level that a fold holds rows of, and how many rows."""
    pairs = held.owner * grouping.levels + grouping.codes[held.rows]
    if len(held) * grouping.levels > 4 * len(pairs):
        return np.unique(pairs, return_counts=True)
    counts = np.bincount(pairs)  # a table this small is quicker than sorting
    return np.flatnonzero(counts), counts[counts > 0]
