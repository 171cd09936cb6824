"""GLMGam."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.linalg import block_diag
from statsmodels.gam.api import BSplines, CyclicCubicSplines, GLMGam

from cvkit import ModelInfo, UnsupportedModelError
from cvkit.builtin.statsmodels.glm import (
    GeneralizedLinear,
    binary_classes,
    scale_rule,
    total_offset,
)
from cvkit.builtin.statsmodels.glm_rows import GLMRows
from cvkit.kit import (
    STOPPED_SHORT,
    Array,
    Basis,
    Effects,
    Estimate,
    Family,
    Kind,
    StatsmodelsFit,
    gram,
    solve_symmetric,
)


@dataclass(frozen=True, eq=False)
class Smooth:
    """A smoother learned from ``x``. Some do not pickle, so it is made again when needed."""

    make: Callable[[Array], Any]
    x: Array

    @cached_property
    def smoother(self) -> Any:
        return self.make(self.x)

    def __getstate__(self) -> dict[str, Any]:
        return {"make": self.make, "x": self.x}


class AdditiveState(NamedTuple):
    dispersion: float
    eta: Array
    smooth: Smooth


@dataclass(frozen=True, eq=False, kw_only=True)
class Additive(GLMRows):
    """Penalised Newton, with knots from the training rows of the case ``"smoothed"``.

    The penalty weights are the user's. ``Estimate.others`` holds the smooths' coefficients.
    """

    make: Callable[[Array], Any]
    alpha: Sequence[float]
    variables: Sequence[str]
    names: Sequence[str]

    def fit(self, basis: Basis, start: Estimate | None) -> Estimate:
        smooth, rank = Smooth(self.make, self.cases["smoothed"]), basis.rank
        X = np.column_stack([basis.matrix, smooth.smoother.basis])
        blocks = [
            2 * a * S for a, S in zip(self.alpha, smooth.smoother.penalty_matrices, strict=True)
        ]
        penalty, glm = block_diag(np.zeros((rank, rank)), *blocks), self.without_predictors()
        with np.errstate(all="ignore"):
            found = None
            if start is not None and self.family.concave:
                found = glm.newton(X, np.r_[start.coefficients, start.others], penalty)
            found = found or glm.newton(X, glm.fresh_start(X, penalty), penalty)
        if found is None:
            raise ValueError("The penalised likelihood has no maximum. Try a larger alpha.")
        eta, information = found.state.eta, found.state.information
        # statsmodels' effective degrees of freedom set the observed against the expected.
        expected = gram(X, self.weigh(self.family.fisher(eta))) + penalty
        effective = np.trace(solve_symmetric(expected, information - penalty))
        state = AdditiveState(self.dispersion(eta, effective), eta, smooth)
        diverging = None if found.diverging is None or not rank else found.diverging[:rank]
        return Estimate(
            found.coefficients[:rank], found.coefficients[rank:], state, True, diverging
        )

    def completed(self, X: Array, estimate: Estimate) -> Estimate:
        return estimate._replace(state=self.fit(Basis.of(X), None).state)

    def predict(self, X: Array, estimate: Estimate, kind: Kind, effects: Effects) -> Array:
        smooths = estimate.state.smooth.smoother.transform(self.cases["smoothed"])
        eta = self.linear(X, estimate) + smooths @ estimate.others
        return self.from_linear(kind, eta, slice(None), estimate.state.dispersion)

    def log_likelihood(self, X: Array, estimate: Estimate) -> float:
        return float(self.profile_log_likelihood(estimate.state.eta))

    def distance(self, basis: Basis, own: Estimate, other: Estimate) -> float:
        eta = self.linear(basis.matrix, other) + own.state.smooth.smoother.basis @ other.others
        return float(np.sqrt(np.mean((eta - own.state.eta) ** 2)))

    def parameter_names(self, columns: Sequence[str]) -> list[str]:
        return [*columns, *self.names]

    def for_new(self, frame: pd.DataFrame, **given: Any) -> Self:
        if "exog_smooth" not in given and not set(self.variables) <= set(frame.columns):
            raise ValueError(
                f"The smoother's variables, {', '.join(self.variables)}, are not columns of the "
                "data. Build the smoother from a data frame, or return a predictor."
            )
        x = given.pop("exog_smooth") if "exog_smooth" in given else frame[list(self.variables)]
        new = super().for_new(frame, **given)
        return replace(
            new, cases={**new.cases, "smoothed": np.asarray(x, dtype=float).reshape(len(frame), -1)}
        )

    def without_predictors(self) -> Any:
        return GeneralizedLinear(self.cases, self.family, self.scale)

    def native(self, X: pd.DataFrame, y: pd.Series, estimate: Estimate) -> Any:
        smoother, offset = estimate.state.smooth.smoother, self.cases.get("offset")
        model = GLMGam(y, X, smoother, list(self.alpha), self.family.native, offset)
        return model.fit(weights=self.weights)


def _maker(smoother: Any) -> Callable[[Array], Any]:
    shared = {
        "constraints": getattr(smoother, "constraints", None),
        "variable_names": smoother.variable_names,
    }
    kind = smoother.__class__
    if kind is CyclicCubicSplines:
        return partial(kind, df=smoother.dfs, **shared)
    if kind is not BSplines:
        raise UnsupportedModelError(
            f"GLMGam's {type(smoother).__name__} cannot be learned again in each fold. Use "
            "BSplines or CyclicCubicSplines, or pass a function of the training rows."
        )
    options = []
    for place, each in enumerate(smoother.smoothers):
        given = smoother.knot_kwds[place] if smoother.knot_kwds else {}
        # The range is pinned to that of all rows, since statsmodels cannot predict beyond it.
        pinned = {"lower_bound": each.knots[0], "upper_bound": each.knots[-1]}
        options.append(
            given | ({"all_knots": each.knots} if given.get("spacing") == "equal" else pinned)
        )
    shape = {
        "df": smoother.dfs,
        "degree": smoother.degrees,
        "include_intercept": smoother.include_intercept,
    }
    return partial(kind, knot_kwds=options, **shape, **shared)


def describe(result: Any, data: pd.DataFrame | None) -> ModelInfo:
    model, params = result.model, np.asarray(result.params, dtype=float)
    width, smoother = model.k_exog_linear, model.smoother
    fit = StatsmodelsFit.of(
        result,
        data,
        exog=model.exog[:, :width],
        names=model.exog_names[:width],
        spec=getattr(model, "model_spec_linear", None),
        formula=getattr(model, "formula_linear", None),
    )
    family = Family.of(model.family)
    if not family.known:
        raise UnsupportedModelError(
            f"This GLMGam has a family, link or variance of its own ({family.name}), which cvkit "
            "cannot repeat. Pass a function of the training rows."
        )
    cases = {"y": fit.y, "smoothed": np.array(smoother.x, dtype=float)}
    if result.method == "PIRLS":  # it fits proportions without their trials
        cases |= family.weight_cases(cases["y"], model.data_weights)
        if (model.n_trials != 1).any():
            cases["trials"] = model.n_trials
    else:
        cases |= family.weight_cases(
            cases["y"], model.var_weights, model.freq_weights, model.n_trials
        )
    estimator = Additive(
        cases | total_offset(model),
        family,
        scale_rule(result, family),
        make=_maker(smoother),
        alpha=tuple(model.alpha),
        variables=smoother.variable_names,
        names=smoother.col_names,
    )
    settings = (
        {"weights": model.data_weights} if result.method == "PIRLS" else {"method": result.method}
    )

    def stopped_short() -> str | None:
        if result.method != "PIRLS":
            return fit.stopped_short()
        same = fit.replays(maxiter=result.fit_history["iteration"], tol=-1, **settings)
        return STOPPED_SHORT if same or not result.converged else None

    return fit.describe(
        estimator,
        Estimate(params[:width], params[width:]),
        classes=binary_classes(fit),
        stopped_short=stopped_short,
        confirm=lambda ours: fit.stays_at(ours, **settings),
    )
