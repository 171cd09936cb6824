"""Whether the models under a node are worth a visit, by the inequalities of `measures`."""

import math
from typing import Any

from cvkit.kit import Array
from cvkit_best_subsets.kernels.compiling import kernel
from cvkit_best_subsets.kernels.state import TIE, Rules, Scratch, Stack


@kernel
def promising(
    stack: Stack, depth: int, skip: int, rules: Rules, scores: Array, scratch: Scratch
) -> bool:
    """Whether a model under a node, without its first ``skip`` columns, might match the best."""
    node, columns = stack.nodes[depth], stack.columns[depth]
    room, free = rules.max_size - depth, node.free - skip
    most = min(free, room * rules.widest)
    forced = columns[0].loss if skip else 0.0
    if most == 0:
        return False
    if not rules.each_size:
        least = node.charged + (not rules.charge_rank or node.rank == node.free)
        if not _may_replace(node.rss_all + forced, least, rules, scores[0]):
            return False

    losses, contributions, gains = scratch.vectors[0], scratch.vectors[1], scratch.vectors[2]
    for place in range(free):
        column = columns[skip + place]
        losses[place], gains[place] = column.loss, column.gain
        contributions[place] = column.contribution
    _largest_first(losses, free, most + 1)
    _largest_first(contributions, free, most)
    _largest_first(gains, free, most)
    losses[free], contributions[free] = 0.0, -node.slack
    for place in range(skip):
        contributions[free] += columns[place].contribution
    for place in range(free - 1, 0, -1):
        contributions[place] += contributions[place + 1]

    # Of the models that take this many columns, none beats one that takes the best by each measure.
    gained = 0.0
    for taken in range(1, most + 1):
        gained += gains[taken - 1]
        forward = min(gained, node.best_single * (1 + TIE)) if taken == 1 else gained
        backward = max(forced, losses[taken], contributions[taken])
        rss = max(node.rss_all + backward, node.rss_none - forward)
        paid = max(0, taken - (node.free - node.rank)) if rules.charge_rank else taken
        incumbent = scores[0]
        if rules.each_size:
            incumbent = -math.inf
            fewest = math.ceil(taken / rules.widest)
            for added in range(fewest, min(taken, room) + 1):
                incumbent = max(incumbent, scores[depth + added])
        if _may_replace(rss, node.charged + paid, rules, incumbent):
            return True
    return False


@kernel
def _may_replace(rss: float, charged: int, rules: Rules, incumbent: float) -> bool:
    """Whether a model this good could replace the one that scores ``incumbent``."""
    lowest = score(0.0, charged, rules)
    # Exact fits can tie in vast numbers, so the first one found stands.
    return lowest < incumbent and score(rss, charged, rules) <= incumbent * (1 + 2 * TIE)


@kernel
def score(rss: float, charged: int, rules: Rules) -> Any:
    """What the search minimises."""
    return max(rss, rules.floor) * rules.scale[charged] + rules.offset[charged]


@kernel
def _largest_first(values: Array, length: int, count: int) -> None:
    """Move the ``count`` largest of ``values[:length]`` to the front, in falling order."""
    for i in range(1, length):
        value, place = values[i], min(i, count - 1)
        if i >= count:
            if value <= values[place]:
                continue
            values[i] = values[place]
        while place and values[place - 1] < value:
            values[place] = values[place - 1]
            place -= 1
        values[place] = value
