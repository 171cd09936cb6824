"""A selection procedure: keep the predictors most correlated with the response."""

from collections.abc import Callable
from dataclasses import dataclass

import cvkit


@dataclass(frozen=True)
class Screen:
    """For a formula whose response and terms are all numeric columns."""

    size: int = 3

    def __call__(self, training: cvkit.Training) -> cvkit.Training:
        data = training.data
        strength = data[list(training.terms)].corrwith(data[training.response]).abs()
        return training.with_terms(strength.nlargest(self.size).index)


@cvkit.hookimpl
def cvkit_selection_procedures() -> dict[str, Callable[[], Screen]]:
    return {"screen": Screen}
