"""A tuning step: choose the degree of a polynomial by cross-validation on inner folds."""

from collections.abc import Callable
from dataclasses import dataclass

import cvkit


@dataclass(frozen=True)
class Degree:
    """Adds powers of the formula's first term, which must be numeric."""

    highest: int = 5
    k: int | str | None = None

    def __call__(self, training: cvkit.Training) -> cvkit.Training:
        degrees = range(1, self.highest + 1)
        candidates = {degree: with_powers(training, degree) for degree in degrees}
        folds = training.inner_folds(self.k)  # drawn once, so that all candidates share them
        values = {degree: each.cross_validate(folds).value for degree, each in candidates.items()}
        best = training.criterion.best(values)
        return candidates[best].with_tuning(degree=best)


def with_powers(training: cvkit.Training, degree: int) -> cvkit.Training:
    powers = [f"I(center({training.terms[0]}) ** {power})" for power in range(2, degree + 1)]
    return training.with_terms([*training.terms, *powers])


@cvkit.hookimpl
def cvkit_selection_procedures() -> dict[str, Callable[[], Degree]]:
    return {"degree": Degree}
