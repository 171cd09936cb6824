"""The selection procedures that can be asked for by name."""

from collections.abc import Callable
from typing import Any

from cvkit import Stepwise, hookimpl


@hookimpl(trylast=True)
def cvkit_selection_procedures() -> dict[str, Callable[..., Any]]:
    return {"stepwise": Stepwise}
