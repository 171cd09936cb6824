"""The functions that users call."""

from typing import Any

from cvkit_mixed.families import MixedFamily
from cvkit_mixed.methods import Laplace, Linear
from cvkit_mixed.reading import read_rows
from cvkit_mixed.results import MixedResults


def lmm(
    formula: str, data: Any, reml: bool = True, *, weights: Any = None, offset: Any = None
) -> MixedResults:
    """Fit a linear mixed model. Rows with a missing value are left out.

    Args:
        formula: A patsy formula with random-effect terms, such as ``"y ~ x + (1 + x | group)"``.
            ``(x || group)`` gives uncorrelated effects, and ``(1 | a/b)`` nests b within a.
        data: A pandas or polars frame.
        reml: Whether to maximise the restricted likelihood, and not the likelihood.
        weights: A column's name or values. A row's residual variance is ``scale / weight``.
        offset: A column's name or values, added to the mean.
    """
    if reml not in (True, False):
        raise TypeError(f"reml={reml!r} is neither True nor False. For a family, use glmm().")
    rows = read_rows(formula, data, MixedFamily(), weights=weights, offset=offset)
    return MixedResults(rows.model(Linear, reml=bool(reml)))


def glmm(
    formula: str,
    data: Any,
    family: Any,
    *,
    weights: Any = None,
    offset: Any = None,
    exposure: Any = None,
    zero_inflation: str | None = None,
) -> MixedResults:
    """Fit a generalised linear mixed model by the Laplace approximation.

    Args:
        formula: As for `lmm`. A binomial response is 0 and 1, a proportion, two labels (the
            second is modelled), or ``"successes + failures"``.
        data: A pandas or polars frame.
        family: ``"binomial"``, ``"poisson"``, ``"negative_binomial"`` or ``"gamma"``. The last two
            have the log link and an estimated dispersion. statsmodels' ``Binomial`` also offers
            the probit and complementary log-log links.
        weights: A column's name or values, which multiply each row's log-likelihood. For
            proportions they are the numbers of trials, and for rates the exposures.
        offset: A column's name or values, added to the linear predictor.
        exposure: Likewise; its logarithm is added.
        zero_inflation: For counts, the right-hand side of a formula, such as ``"1"`` or
            ``"height"``, for the logit of the probability of an extra zero.
    """
    given = {"weights": weights, "offset": offset, "exposure": exposure}
    rows = read_rows(
        formula,
        data,
        MixedFamily.of(family),
        zero_inflation=zero_inflation,
        whole_counts=True,
        **given,
    )
    return MixedResults(rows.model(Laplace))
