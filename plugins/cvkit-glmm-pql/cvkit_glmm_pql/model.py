"""What users call, and the estimator behind it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cvkit.kit import Array, Basis, Estimate
from cvkit_glmm_pql.problem import PQLProblem
from cvkit_mixed import kit

_LATEST = 1e15  # up to here, a float holds every whole number


@dataclass(frozen=True)
class AR1:
    """Errors of one cluster at times ``s`` and ``t`` have correlation ``phi ** abs(s - t)``.

    The clusters are the levels of the innermost grouping factor.

    Attributes:
        time: The column of times. They are whole numbers, in any order, and may have gaps.
    """

    time: str

    def __post_init__(self) -> None:
        if not isinstance(self.time, str):
            raise TypeError(
                f"AR1 was given a {type(self.time).__name__}. Pass the name of the column of "
                "times, as in AR1('week')."
            )


class PQLResults(kit.MixedResults):
    """What `glmm_pql` returns. PQL has no likelihood, so ``llf``, ``aic`` and ``bic`` are None.

    Attributes:
        iterations: The number of linear mixed models fitted.
        ar1: The estimate of ``phi``, if the model has `AR1` errors.
    """


@dataclass(frozen=True, eq=False)
class PQL(kit.MixedEstimator):
    """With the case ``"time"``, errors are AR(1)."""

    @property
    def method(self) -> str:
        return "PQL with AR(1) errors" if "time" in self.sources else "PQL"

    @property
    def n_variance_parameters(self) -> int:
        return super().n_variance_parameters + ("time" in self.sources)

    def problem(self, basis: Basis, groupings: Sequence[kit.Grouping]) -> kit.Problem:
        return PQLProblem(basis, groupings, self.responses, self.family, self.cases.get("time"))

    def log_likelihood(self, X: Array, estimate: Estimate) -> float:
        raise ValueError(
            "PQL has no likelihood, so its terms cannot be chosen by AIC or BIC. Use "
            "cvkit_mixed.glmm(), or choose among PQL fits with cvkit.BestOf."
        )


def glmm_pql(
    formula: str,
    data: Any,
    family: Any,
    correlation: AR1 | None = None,
    *,
    weights: Any = None,
    offset: Any = None,
    exposure: Any = None,
) -> PQLResults:
    """Fit a generalised linear mixed model by penalised quasi-likelihood.

    A residual variance is estimated, even for binomial and Poisson responses. Arguments are
    those of `cvkit_mixed.glmm`, with ``correlation=AR1("time")`` for serially correlated errors.
    """
    if not isinstance(correlation, AR1 | None):
        raise TypeError(
            f"correlation={correlation!r} is not a correlation structure. Pass AR1('time'), with "
            "the column of times, or None."
        )
    time = None if correlation is None else correlation.time
    given: dict[str, Any] = {
        "weights": weights,
        "offset": offset,
        "exposure": exposure,
        "time": time,
    }
    if (chosen := kit.MixedFamily.of(family)).has_dispersion:
        raise ValueError(
            f"PQL does not support the {chosen.name} family. Use 'binomial' or 'poisson', or "
            "cvkit_mixed.glmm()."
        )
    rows = kit.read_rows(formula, data, chosen, **given)
    times = rows.cases.get("time", np.empty(0))
    if len(odd := times[(times % 1 != 0) | (abs(times) > _LATEST)]):
        raise ValueError(
            f"The time {time!r} has the value {odd[0]:g}, but AR1 counts whole steps, up to "
            f"{_LATEST:g}. Rescale the column, for example from years to months."
        )
    return PQLResults(rows.model(PQL))
