"""Which searches are refused, because they are undefined or would not end."""

from math import comb

MAX_CANDIDATES = 100
MAX_SUBSETS = 10**10
# Where the candidates fit the rows exactly, no bound prunes and every subset is visited.
_MAX_UNPRUNED = 2**22


def check_effort(
    name: str, noun: str, free: int, kept: int, max_size: int | None, saturated: bool, n: int
) -> None:
    """Refuse a search among ``free`` candidates that is past the limits."""
    if free <= MAX_CANDIDATES and not saturated:
        return
    affordable = _largest_size(free, MAX_SUBSETS)
    if max_size is None:
        if _largest_size(free, _MAX_UNPRUNED) >= min(free, n - 1) and free <= MAX_CANDIDATES:
            return
    elif min(max_size - kept, free, n - 1) <= affordable:
        return
    cause = (
        f"and only {n:,} rows, which they fit exactly"
        if saturated
        else f"which is more than the {MAX_CANDIDATES} that an exact search can take"
    )
    given = "" if max_size is None else f", and max_size={max_size} leaves too many subsets"
    raise ValueError(
        f"{name} has {free:,} candidate {noun}s, {cause}{given}. Give BestSubsets a "
        f"max_size of {kept + affordable} or less, or use cvkit.Stepwise."
    )


def _largest_size(free: int, budget: int) -> int:
    """The greatest size such that the subsets of at most that size are within the budget."""
    for size in range(free + 1):
        budget -= comb(free, size)
        if budget < 0:
            return size - 1
    return free
