"""Finding the weights and offset of a glum fit, which keeps neither.

Each leaves a trace. A fit records the weighted means of its columns, which show its rows and their
weights. On those rows its intercept's score is zero, but only with the offset that it had.
"""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from cvkit import note
from cvkit.kit import Array, as_floats, collecting
from cvkit_sklearn.arguments import innermost
from cvkit_sklearn.glum_fits import is_glum, right_hand_side
from cvkit_sklearn.model import Fit, holds_numbers
from cvkit_sklearn.parts import parts_of

_GRADIENT_TOLERANCE = 1e-4  # glum's default, on the score divided by the total weight
_ROUNDING = 1e-5  # of the mean absolute score, which allows for single precision
_CLEAR_IMBALANCE = 0.01  # of the same: more than an optimiser that stops early would leave
_SAME_FIT = 1e-6  # of the offset's size: glum gives the same fit again, up to rounding


def refuse_lost_arguments(fit: Fit, data: pd.DataFrame) -> None:
    """Refuse a user's fit that had weights or an offset which its clones would not be given."""
    if (traces := _Traces.of(fit, data)) is None:
        return
    given = {name.rpartition("__")[2] for name in fit.recipe.columns}
    weights, lost, named = traces.weights_column, [], []
    if weights is not None and "sample_weight" not in given:
        lost.append(f"the weights in {weights!r}")
        named.append(f"sample_weight={weights!r}")
    if "offset" not in given and ((offset := traces.find_offset()) or not traces.is_balanced(0.0)):
        lost.append(offset or f"an offset, or a response other than {fit.recipe.response!r}")
        named.append("offset='column'")
    if lost:
        raise ValueError(
            f"The glum estimator was fitted with {' and '.join(lost)}. glum does not keep that, "
            "so the folds would fit another model. Name the columns, as in "
            f"cvkit_sklearn.WithColumns(estimator, {', '.join(named)}), or pass "
            "sklearn.clone(estimator) to do without."
        )


def check_offset_is_used(fit: Fit, data: pd.DataFrame) -> None:
    """Refuse a fit, taken as it stands, that would predict without the offset that it had."""
    traces = None if fit.recipe.predict_arguments else _Traces.of(fit, data)
    if traces is None or traces.is_balanced(0.0):
        return
    advice = "Put the offset in a column, and use cvkit_sklearn.WithColumns(fit, offset='column')."
    if offset := traces.find_offset():
        raise ValueError(
            f"The glum estimator was fitted with {offset}, which its predictions would leave out. "
            f"{advice}"
        )
    if not traces.is_balanced(0.0, _CLEAR_IMBALANCE):  # it may have had an edited response
        note(
            f"The glum fit's predictions do not average to {fit.recipe.response!r} on its training "
            f"rows, as when it was fitted with an offset, which they leave out. {advice}",
            warn=True,
        )


@dataclass(frozen=True, eq=False)
class _Traces:
    """A glum estimator on the very rows that it was fitted to.

    Attributes:
        eta: Its linear predictor, without an offset.
        weights_column: Where its ``weights`` were found; None if they are equal.
        others: The frame's numeric columns that are neither features nor the response.
    """

    estimator: Any
    X: Any
    y: pd.Series
    eta: Array
    weights: Array
    weights_column: Any
    others: dict[Any, Array]

    @classmethod
    def of(cls, fit: Fit, data: pd.DataFrame) -> "_Traces | None":
        """None unless it is glum's, and its means are those of these rows under known weights."""
        recipe = fit.recipe
        if not any(map(is_glum, parts_of(fit.estimator))):
            return None
        try:
            estimator, X = innermost(fit.estimator, recipe.inputs(data, predicting=True).X)
            if not (is_glum(estimator) and estimator.fit_intercept):  # else it records no means
                return None
            deviations, tolerance = _deviations_from_means(estimator, X)
        except (ValueError, TypeError, KeyError):  # as for a level of other rows
            return None
        for name, weights in _possible_weights(data):
            if abs(np.average(deviations, weights=weights)) < tolerance:
                unread = data.drop(columns=[recipe.response, *recipe.features])
                y, eta = data[recipe.response], as_floats(estimator.linear_predictor(X))
                return cls(estimator, X, y, eta, weights, name, dict(_numeric_columns(unread)))
        return None

    def is_balanced(self, offset: Array | float, allowed: float = _ROUNDING) -> bool:
        """Whether the intercept's score, the mean of ``(y - mu) mu' / V(mu)``, is zero."""
        link, eta = self.estimator.link_instance, self.eta + offset
        with np.errstate(all="ignore"), collecting():
            mean = link.inverse(eta)
            scores = (as_floats(self.y) - mean) * link.inverse_derivative(eta)
            scores /= self.estimator.family_instance.unit_variance(mean)
            score, size = np.average([scores, abs(scores)], axis=1, weights=self.weights)
        tolerance = self.estimator.gradient_tol or _GRADIENT_TOLERANCE
        return bool(abs(score) < 2 * tolerance + allowed * size)

    def find_offset(self) -> str | None:
        """Words for the column, or its logarithm, with which fitting again gives this very fit."""
        for name, values in self.others.items():
            if self._is_offset(values):
                return f"the offset in {name!r}"
            if values.min() > 0 and self._is_offset(np.log(values)):
                return f"the logarithm of {name!r} as an offset"
        return None

    def _is_offset(self, offset: Array) -> bool:
        if not self.is_balanced(offset):
            return False
        again = clone(self.estimator)
        if formula := right_hand_side(again, self.y.name):
            again.set_params(formula=formula)
        with collecting():
            again.fit(self.X, as_floats(self.y), sample_weight=self.weights, offset=offset)
        gap = abs(again.linear_predictor(self.X) - self.eta).max()
        return bool(gap < _SAME_FIT * abs(offset).max())


def _deviations_from_means(estimator: Any, X: Any) -> tuple[Array, float]:
    """A random sum of the design's columns less its recorded mean, and its rounding error."""
    means = estimator.col_means_
    scales = np.maximum(abs(means), 1)
    if estimator.col_stds_ is not None:
        scales = np.maximum(scales, estimator.col_stds_)
    # glum does not show its design, but it will multiply that by any coefficients.
    probe = copy.copy(estimator)
    probe.coef_ = (np.random.default_rng(0).normal(size=len(means)) / scales).astype(means.dtype)
    probe.intercept_ = 0.0
    sums = as_floats(probe.linear_predictor(X))
    return sums - means @ probe.coef_, np.finfo(means.dtype).eps ** (2 / 3) * abs(sums).mean()


def _possible_weights(data: pd.DataFrame) -> Iterator[tuple[Any, Array]]:
    yield None, np.ones(len(data))
    for name, values in _numeric_columns(data):
        if values.min() >= 0 and values.any():
            yield name, values


def _numeric_columns(data: pd.DataFrame) -> Iterator[tuple[Any, Array]]:
    for name, column in data.items():
        if holds_numbers(column) and np.isfinite(values := as_floats(column)).all():
            yield name, values
