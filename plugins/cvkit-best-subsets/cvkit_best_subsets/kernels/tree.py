"""Depth-first branch and bound: include the free candidate of top priority, then drop it."""

import numpy as np

from cvkit.kit import Array
from cvkit_best_subsets.kernels.bounds import promising, score
from cvkit_best_subsets.kernels.compiling import entry, kernel
from cvkit_best_subsets.kernels.echelon import copy, rearrange
from cvkit_best_subsets.kernels.measures import measure, measure_gains
from cvkit_best_subsets.kernels.state import (
    COLUMN,
    NODE,
    TIE,
    Rules,
    Scratch,
    Stack,
    Winners,
)

# Matrix cells to visit between returns to Python, where Ctrl-C is noticed.
_CELLS_PER_CALL = 2**22


def search(matrix: Array, rules: Rules) -> Winners:
    """Find the best subsets of the columns of ``matrix`` for predicting its last column."""
    rows, free = len(matrix), matrix.shape[1] - 1
    levels, candidates = rules.max_size + 1, len(rules.widths)
    stack = Stack(
        np.zeros(levels, NODE),
        np.empty((levels, rows, free + 1)),
        np.zeros((levels, free), COLUMN),
        np.zeros((levels, free, rules.widest)),
    )
    scratch = Scratch(
        inverse=np.empty((free, rows)),
        square=np.empty((rows, rows)),
        effects=np.empty(free),
        places=np.empty(free, np.int64),
        factor=np.empty((rows, rows)),
        vectors=np.empty((3, free + 1)),
        order=np.arange(free + 1),
        columns=np.empty(free, COLUMN),
        members=np.empty(candidates, bool),
    )
    slots = levels if rules.each_size else 1
    winners = Winners(
        np.full(slots, np.inf),
        np.zeros(slots),
        np.zeros(slots, np.int64),
        np.zeros((slots, candidates), bool),
    )
    stack.matrices[0] = matrix
    stack.nodes["free"][0], stack.nodes["rank"][0] = free, rows
    root = stack.columns[0]
    root["identity"] = np.arange(free)
    root["candidate"] = np.repeat(np.arange(candidates), rules.widths)
    root["end_row"] = rows

    depth = _advance(stack, -1, rules, winners, scratch, _CELLS_PER_CALL)
    while depth >= 0:
        depth = _advance(stack, depth, rules, winners, scratch, _CELLS_PER_CALL)
    return winners


@entry
def _advance(
    stack: Stack, depth: int, rules: Rules, winners: Winners, scratch: Scratch, cells: int
) -> int:
    """Search on from ``depth``, or from the start if it is -1. Returns -1 once it is over."""
    if depth < 0:
        depth += 1
        root = stack.nodes[0]
        for place in range(root.free):
            column = stack.columns[0, place]
            while column.end_row and stack.matrices[0, column.end_row - 1, place] == 0:
                column.end_row -= 1
        rearrange(root, stack.matrices[0], stack.columns[0], root.free, rules.tolerance, scratch)
        measure(stack, depth, rules, scratch)
        measure_gains(stack, depth, rules, scratch)
        _record_if_best(stack, depth, rules, winners, scratch.members)
        _sort(stack, depth, rules, scratch)
    while depth >= 0 and cells > 0:
        node = stack.nodes[depth]
        cells -= node.free * node.rank + 16
        skip = rules.widths[stack.columns[depth, 0].candidate] if node.branched else 0
        if not promising(stack, depth, skip, rules, winners.scores, scratch):
            depth -= 1
        elif node.branched:
            _drop_first(stack, depth, rules, winners.scores, scratch)
        else:
            _include_first(stack, depth, rules, scratch)
            depth += 1
            _record_if_best(stack, depth, rules, winners, scratch.members)
    return depth


@kernel
def _include_first(stack: Stack, depth: int, rules: Rules, scratch: Scratch) -> None:
    """Push the child that holds the first free candidate: its matrix is the trailing block."""
    node, columns = stack.nodes[depth], stack.columns[depth]
    width = rules.widths[columns[0].candidate]
    rank = columns[width - 1].end_row
    stack.nodes[depth + 1] = node
    node.branched = True
    child = stack.nodes[depth + 1]
    child.free -= width
    child.rank -= rank
    child.charged += rank if rules.charge_rank else width
    for row in range(child.rank):
        source = stack.matrices[depth, rank + row, width:]
        copy(stack.matrices[depth + 1, row, : child.free + 1], source)
    for place in range(child.free):
        column = columns[width + place]
        stack.columns[depth + 1, place] = column
        stack.columns[depth + 1, place].end_row -= rank
        copy(stack.roots[depth + 1, column.identity], stack.roots[depth, column.identity])
    measure_gains(stack, depth + 1, rules, scratch)


@kernel
def _drop_first(stack: Stack, depth: int, rules: Rules, scores: Array, scratch: Scratch) -> None:
    """Remove a node's first free candidate, and those that need it."""
    node, columns = stack.nodes[depth], stack.columns[depth]
    dropped, count = columns[0].candidate, 0
    for place in range(node.free):
        candidate = columns[place].candidate
        if candidate != dropped and not rules.needs[candidate, dropped]:
            scratch.order[count] = place
            count += 1
    rearrange(node, stack.matrices[depth], columns, count, rules.tolerance, scratch)
    node.branched = False
    if (rules.max_size - depth) * rules.widest > 2:
        measure(stack, depth, rules, scratch)
        measure_gains(stack, depth, rules, scratch)
        if promising(stack, depth, count - node.free, rules, scores, scratch):
            _sort(stack, depth, rules, scratch)
    else:
        # Trying every pair is cheaper than measuring. The old gains still hold; losses do not.
        for place in range(count):
            columns[place].loss = columns[place].contribution = 0.0


@kernel
def _sort(stack: Stack, depth: int, rules: Rules, scratch: Scratch) -> None:
    """Put the free candidates in order of priority, each after those that it needs."""
    node, columns, order = stack.nodes[depth], stack.columns[depth], scratch.order
    if rules.hierarchical:
        for place in range(node.free):
            column = columns[place]
            for later in columns[place : node.free]:
                if rules.needs[later.candidate, column.candidate]:
                    column.priority = max(column.priority, later.priority)
    # A stable sort keeps a candidate's columns together, and behind what it needs.
    for place in range(node.free):
        slot = place
        while slot and columns[order[slot - 1]].priority < columns[place].priority:
            order[slot] = order[slot - 1]
            slot -= 1
        order[slot] = place
    rearrange(node, stack.matrices[depth], columns, node.free, rules.tolerance, scratch)


@kernel
def _record_if_best(
    stack: Stack, depth: int, rules: Rules, winners: Winners, members: Array
) -> None:
    """Record the model of the included candidates, if it is the best so far.

    A tie goes to fewer candidates, and then to earlier ones.
    """
    node, slot = stack.nodes[depth], depth if rules.each_size else 0
    value, incumbent = score(node.rss_none, node.charged, rules), winners.scores[slot]
    if value == np.inf or value > incumbent * (1 + TIE):
        return
    for candidate in range(len(members)):
        members[candidate] = False
    for level in range(depth):
        members[stack.columns[level, 0].candidate] = True
    if value >= incumbent * (1 - TIE):
        surplus = earlier = 0
        for candidate in range(len(members)):
            difference = int(members[candidate]) - int(winners.members[slot, candidate])
            surplus += difference
            earlier = earlier or difference
        if surplus > 0 or (surplus == 0 and earlier <= 0):
            return
    winners.scores[slot], winners.rss[slot] = value, node.rss_none
    winners.charged[slot] = node.charged
    copy(winners.members[slot], members)
