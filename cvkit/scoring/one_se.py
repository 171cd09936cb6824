"""The one-standard-error rule."""

from collections.abc import Mapping
from typing import Any

from cvkit.contract.criteria import Criterion


def simplest_within(
    margin: float,
    criterion: Criterion,
    values: Mapping[Any, float],
    sizes: Mapping[Any, int | None],
    simplest: str | None,
) -> list[Any]:
    """The name of the simplest model within a margin of the best; no name if that is unknown.

    Args:
        sizes: Each model's number of parameters. Of two of one size, the better is chosen.
        simplest: ``"first"`` or ``"last"``, if the models are in order of complexity.
    """
    near = criterion.within(margin, values)
    if simplest is not None:
        return near[-1:] if simplest == "last" else near[:1]
    if len(near) > 1 and any(sizes[name] is None for name in near):
        return []
    return [min(near, key=lambda name: (sizes[name] or 0, criterion.badness(values[name])))]
