"""Choosing power transformations of predictors and of the response."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd

from cvkit.common.arrays import Array
from cvkit.common.frames import as_floats, unknown_column
from cvkit.common.notes import note
from cvkit.formulas import syntax
from cvkit.selection.training import Training

if TYPE_CHECKING:
    from cvkit.selection.powers import Power


@dataclass(frozen=True, repr=False)
class Transform:
    """Choose powers by maximum likelihood: the predictors' jointly, and then the response's.

    Predictions are scored on the response's original scale, by the plain inverse. Where a
    power would make a column all but constant (``x ** power < 1e-4``), the column is first
    divided by its geometric mean. That changes coefficients, and not predictions.

    Args:
        predictors: The columns to transform towards joint normality.
        response: Whether to transform the response towards normal errors. That needs a
            least-squares model whose response is a plain column.
        family: ``"box-cox"`` needs positive values; ``"yeo-johnson"`` takes any.
        rounded: Whether to take the first of 1, 0, -1, 0.5, 0.33, -0.5, -0.33, 2 and -2 that is
            within 1.96 standard errors of the estimate.
    """

    predictors: str | Iterable[str] = ()
    response: bool = False
    family: Literal["box-cox", "yeo-johnson"] = "box-cox"
    rounded: bool = True

    def __post_init__(self) -> None:
        given = [self.predictors] if isinstance(self.predictors, str) else self.predictors
        object.__setattr__(self, "predictors", tuple(dict.fromkeys(given)))
        if self.family not in ("box-cox", "yeo-johnson"):
            raise ValueError(f"family={self.family!r} is unknown. Use 'box-cox' or 'yeo-johnson'.")
        if not isinstance(self.response, bool | np.bool_):
            raise TypeError(f"response={self.response!r} should be True or False, not a name.")
        if not (self.predictors or self.response):
            raise ValueError("Transform has nothing to do. Name predictors, or set response=True.")

    def __repr__(self) -> str:
        return (
            f"Transform({list(self.predictors)}, response={self.response}, family={self.family!r})"
        )

    def __call__(self, training: Training) -> Training:
        if self.predictors:
            training = self._transform_predictors(training, list(self.predictors))
        return self._transform_response(training) if self.response else training

    def _transform_predictors(self, training: Training, columns: list[str]) -> Training:
        formula = training.formula or ""
        shiftable = not formula or syntax.parse(formula).intercept
        counts = training.frequencies

        def centred(values: Array) -> Array:
            return (values - counts @ values / counts.sum()) * np.sqrt(counts)[:, None]

        powers = self._powers(training, columns, centred, True, shiftable)
        for column, power in zip(columns, powers, strict=True):
            if formula and column not in formula and syntax.quote(column) not in formula:
                note(f"Transform names {column!r}, which the model's formula does not use.")
            training = training.with_transform(
                column, partial(_raise, column, power), power=power.power
            )
        return training

    def _transform_response(self, training: Training) -> Training:
        from cvkit.numerics.basis import Basis

        design, column = training.design(), syntax.unquote(training.response)
        if design is None or not design.least_squares or column not in training.data.columns:
            raise ValueError(
                f"The response {training.response!r} of this {training.name} cannot be "
                "transformed: that needs least squares and a response that is a plain column. "
                "Use response=False, or refit by OLS with the raw response."
            )
        roots = np.ones((len(design.matrix), 1))
        if design.weights is not None:
            roots = np.sqrt(design.weights)[:, None]
        basis = Basis.of(design.matrix * roots)
        spanning = basis.matrix @ basis.whitener

        def residuals(values: Array) -> Array:
            return values * roots - spanning @ (spanning.T @ (values * roots))

        centred = abs(residuals(np.ones_like(roots))).max() < 1e-8 * roots.max()
        [power] = self._powers(training, [column], residuals, centred, centred)
        forward, inverse = partial(_raise, column, power), partial(_lower, column, power)
        return training.with_transform(column, forward, inverse=inverse, power=power.power)

    def _powers(
        self,
        training: Training,
        columns: list[str],
        residuals: Callable[[Array], Array],
        centred: bool,
        shiftable: bool,
    ) -> list["Power"]:
        from cvkit.selection.powers import Logs, Power, best_powers

        for column in columns:
            if column not in training.data.columns:
                raise unknown_column(column, training.data, "Transform")
        values = np.column_stack([_checked(c, self.family, training.data[c]) for c in columns])
        for column, own in zip(columns, values.T, strict=True):
            if np.isnan(own).any() or not ((own > own.min()) & (own < own.max())).any():
                raise ValueError(
                    f"The column {column!r} has missing values, or fewer than three distinct "
                    "ones, so it has no best power. Leave it out of Transform."
                )
        try:
            powers = best_powers(
                Logs.of(values, self.family), residuals, centred, self.rounded, training.frequencies
            )
        except np.linalg.LinAlgError as error:
            raise ValueError(
                f"No powers can be estimated for {', '.join(columns)}: {error}. Some power may "
                "make them exactly dependent. Transform fewer columns."
            ) from None
        pairs = zip(values.T, powers.tolist(), strict=True)
        return [Power.for_values(own, power, self.family, shiftable) for own, power in pairs]


def _checked(column: str, family: str, given: pd.Series) -> Array:
    if not pd.api.types.is_numeric_dtype(given):
        raise ValueError(f"The column {column!r} is not numeric. Leave it out of Transform.")
    values = as_floats(given)
    if family == "box-cox" and (values <= 0).any():
        raise ValueError(
            f"The column {column!r} holds {np.nanmin(values):g}, but Box-Cox needs positive "
            "values. Use family='yeo-johnson'."
        )
    return values


def _raise(column: str, power: "Power", given: pd.Series) -> Array:
    return power.raised(_checked(column, power.family, given))


def _lower(column: str, power: "Power", values: Array) -> Array:
    original, beyond = power.lowered(values)
    if beyond.any():
        note(
            f"Some predictions lie beyond the range of the transformation of {column}, and were "
            "taken back to its limit.",
            warn=True,
        )
    return original
