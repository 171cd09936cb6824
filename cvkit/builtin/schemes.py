"""The schemes that can be asked for by name."""

from collections.abc import Callable
from functools import partial

from cvkit import Bootstrap, KFold, Scheme, hookimpl


@hookimpl(trylast=True)
def cvkit_schemes() -> dict[str, Callable[[], Scheme]]:
    return {"bootstrap": Bootstrap, "loo": partial(KFold, "loo")}
