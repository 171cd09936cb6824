"""The selection step."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

import cvkit
from cvkit_elastic_net.path import PenaltyPath

if TYPE_CHECKING:
    from cvkit_elastic_net.tuning import Tuner

_INNER_FOLDS = 10


@dataclass(frozen=True, repr=False)
class ElasticNet:
    """Shrink a model's coefficients, by a penalty that cross-validation chooses.

    It minimises ``deviance / (2 n) + penalty * (l1_ratio * |b|_1 + (1 - l1_ratio) * |b|^2 / 2)``,
    where ``b`` holds the coefficients of standardised columns and ``n`` is the sum of the weights.

    Args:
        l1_ratio: 1 for the lasso, 0 for ridge, or a mixture between them.
        penalties: How many penalties to try, or a list of their values.
        rule: ``"best"``, or ``"one_se"`` for the largest penalty within a standard error of it.
        keep: Terms or columns that are not penalised. The intercept never is.
        k: The number of inner folds, or ``"loo"``. By default 10, or as many as the rows allow.
    """

    l1_ratio: float = 1.0
    penalties: int | Iterable[float] = 100
    rule: Literal["best", "one_se"] = "best"
    keep: Iterable[str] = ()
    k: int | Literal["loo"] | None = None

    def __post_init__(self) -> None:
        from cvkit.kit import check_choice, checked_keep

        if not (_is_number(self.l1_ratio) and 0 <= self.l1_ratio <= 1):
            raise ValueError(
                f"l1_ratio={self.l1_ratio!r} is not a share of the penalty. Use a number from 0, "
                "for ridge, to 1, for the lasso."
            )
        check_choice("rule", self.rule, ("best", "one_se"))
        cvkit.KFold(self.k)  # refuses a bad k
        object.__setattr__(self, "l1_ratio", float(self.l1_ratio))
        object.__setattr__(self, "penalties", _checked_penalties(self.penalties))
        object.__setattr__(self, "keep", checked_keep(self.keep))

    def __repr__(self) -> str:
        shown = {"l1_ratio": f"{self.l1_ratio:g}"}
        for name in ("penalties", "rule", "keep", "k"):
            if (value := getattr(self, name)) != getattr(ElasticNet, name):
                is_long = name == "penalties" and isinstance(value, tuple) and len(value) > 4
                shown[name] = f"({value[0]:g}, ..., {value[-1]:g})" if is_long else repr(value)
        return f"ElasticNet({', '.join(f'{name}={value}' for name, value in shown.items())})"

    def __call__(self, training: cvkit.Training) -> cvkit.Training:
        """Choose the penalty by cross-validation within the training rows, and fit them with it."""
        tuner = self._tuner(training)
        if len(tuner.values) == 1:
            path, place = tuner.path(), 0
        else:
            folds = self._inner_folds(training)
            _, path, curve = tuner.tune(
                folds, relearn=False, plain_se=self.rule == "best", every_se=False
            )
            chosen = curve.best if self.rule == "best" else curve.one_se
            if chosen is None:
                raise ValueError(
                    f"rule='one_se' needs a standard error, and the criterion "
                    f"{curve.criterion.name!r} has none on these folds. Use rule='best', or put "
                    "a criterion such as 'mse' first."
                )
            place = chosen
            # With more columns than rows, the path already ends near a perfect fit.
            is_tall = len(training.frequencies) > path.shape[1]
            penalty = tuner.values[place]
            if is_tall and place == len(tuner.values) - 1 and penalty > 0:
                cvkit.note(
                    f"The chosen penalty, {penalty:.3g}, is the smallest tried, so a smaller one "
                    "may do better. List some, as in ElasticNet(penalties="
                    f"np.geomspace({penalty / 1e3:.1g}, {tuner.values[0]:.3g}, 100)).",
                    topic="smallest penalty",
                )
        return training.with_coefficients(path[place]).with_tuning(penalty=tuner.values.item(place))

    def path(self, model: Any, data: Any = None, **options: Any) -> PenaltyPath:
        """Cross-validate each penalty. ``options`` are those of `cvkit.cv`."""
        if options.get("select") is not None:
            raise TypeError(
                f"path() cannot follow select={options['select']!r}, because each fold would have "
                "other columns. Use cvkit.cv(fit, select=[..., ElasticNet()])."
            )
        training, folds = cvkit.Training.with_folds(model, data, **options)
        tuner, design = self._tuner(training), training.design()
        assert design is not None
        has_scheme = isinstance(options.get("folds"), cvkit.Scheme | str)
        independent = options.get("clusters") is None and training.weights is None
        plain_se = independent and not has_scheme and folds.is_partition
        tuned = tuner.tune(folds, relearn=design.learned, plain_se=plain_se, every_se=True)
        return PenaltyPath.of(self, design, folds, tuned, np.sqrt(tuner.problem.variances))

    def _tuner(self, training: cvkit.Training) -> Tuner:
        # It imports numba, which a run without a penalty should not wait for.
        from cvkit_elastic_net.tuning import Tuner

        penalties = self.penalties if isinstance(self.penalties, int) else tuple(self.penalties)
        dropped = set(training.selection.candidates) - set(training.selection.terms or ())
        keep = tuple(name for name in self.keep if name not in dropped)  # by an earlier step
        return Tuner(training, self.l1_ratio, penalties, keep)

    def _inner_folds(self, training: cvkit.Training) -> cvkit.Folds:
        folds = training.inner_folds(self.k)
        if self.k is None and len(folds) > _INNER_FOLDS:  # by default each cluster is a fold
            return training.inner_folds(_INNER_FOLDS)
        return folds


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def _checked_penalties(penalties: Any) -> int | tuple[float, ...]:
    if _is_number(penalties) and isinstance(penalties, Integral) and int(penalties) >= 2:
        return int(penalties)
    several = isinstance(penalties, Iterable) and not isinstance(penalties, str)
    values = list(penalties) if several else []
    if not values:
        raise ValueError(
            f"penalties={penalties!r} is neither a count nor a list of penalties. Use a whole "
            "number of at least 2, or values of 0 or more, such as penalties=[0.1]."
        )
    for value in values:
        if not (_is_number(value) and 0 <= value < math.inf):
            raise ValueError(
                f"penalties holds {value}, but a penalty cannot be negative, infinite or missing. "
                "Use numbers of 0 or more."
            )
    return tuple(sorted(set(map(float, values)), reverse=True))
