"""``select=`` as one procedure: its steps, in order."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cvkit.contract.criteria import name_of
from cvkit.fitting.on_rows import ModelOnRows
from cvkit.models import catalogue
from cvkit.models.claimed import ClaimedModel
from cvkit.selection.training import Step, Training


def read_steps(select: Any) -> list[Step]:
    """A name, a step or a list of these, as a list of steps."""
    if select is None:
        return []
    steps = []
    for each in select if isinstance(select, list | tuple) else [select]:
        each = catalogue.procedure(each)() if isinstance(each, str) else each
        if isinstance(each, type) or not callable(each):
            raise TypeError(
                f"select={each!r} is not a selection step. Give a name such as 'stepwise', "
                "an object such as cvkit.Stepwise(), a function of a Training, or a list."
            )
        steps.append(each)
    return steps


@dataclass(frozen=True)
class Selected:
    """A model with steps of its own, so that `compare` can set procedures against each other.

    Args:
        model: As for `cv`.
        select: As for `cv`.
    """

    model: Any
    select: Any


@dataclass(frozen=True)
class Steps:
    """Shows each step only a `Training`."""

    steps: Sequence[Step]

    def __str__(self) -> str:
        names = (name_of(step) if repr(step).startswith("<") else repr(step) for step in self.steps)
        return ", then ".join(names)

    def prepared(self, whole: ModelOnRows) -> tuple["Steps", Sequence[ClaimedModel]]:
        alternatives: list[ClaimedModel] = []
        empty = Training(replace(whole, rows=np.empty(0, dtype=np.intp)), alternatives)
        steps = [step.prepare(empty) if hasattr(step, "prepare") else step for step in self.steps]
        return Steps(steps), alternatives

    def __call__(self, model: ModelOnRows) -> ModelOnRows:
        training = Training(model)
        for step in self.steps:
            training = step(training)
            if not isinstance(training, Training):
                raise TypeError(
                    f"The step {name_of(step)} returned {type(training).__name__}. A step returns "
                    "a Training, such as training.with_terms([...])."
                )
        return training._on
