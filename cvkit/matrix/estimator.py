"""The part of a matrix model that a plugin writes: how to fit arrays, and how to predict."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd

from cvkit.common.arrays import Array, Rows
from cvkit.common.frames import as_floats
from cvkit.contract.description import Effects
from cvkit.contract.design import ColumnSearch, Design
from cvkit.contract.kinds import Kind
from cvkit.contract.solver import FoldSolver
from cvkit.numerics.basis import Basis


class Estimate(NamedTuple):
    """A fit to arrays.

    Attributes:
        coefficients: (columns, ...): on the columns of the matrix that was fitted.
        others: Further parameters to report, such as a shape or thresholds.
        state: Anything else that predictions or a fast path need.
        converged: Whether the fit reached its optimum.
        diverging: Under separation, the direction in which ``coefficients`` run off.
    """

    coefficients: Array
    others: Array = np.empty(0)
    state: Any = None
    converged: bool = True
    diverging: Array | None = None


@dataclass(frozen=True, eq=False)
class Estimator(ABC):
    """A way of fitting, with everything about its rows except the design.

    A subclass is a frozen dataclass whose further fields are its settings.

    Attributes:
        cases: Arrays with an entry for each row, which follow their rows into every fold.
            ``"y"`` is the response. ``"weights"``, if present, is each row's whole weight in
            the fit; ``"frequencies"`` is how many cases it stands for; and ``"offset"`` is
            added to the linear predictor.
        kinds: The kinds of prediction that `predict` gives.
        least_squares: Whether the fit is ordinary or weighted least squares.
        penalised: Whether the fit depends on how the design's columns are scaled or mixed. If so,
            `fit` gets the design itself, whatever its rank. If it is None, cvkit finds out.
        takes_separation: Whether `solver` may be given an estimate that is ``diverging``.
    """

    cases: Mapping[str, Array]

    kinds: ClassVar[tuple[Kind, ...]] = ("mean",)
    least_squares: ClassVar[bool] = False
    penalised: ClassVar[bool | None] = None
    takes_separation: ClassVar[bool] = False

    @property
    def y(self) -> Array:
        """The response of these rows."""
        return self.cases["y"]

    @property
    def weights(self) -> Array | None:
        """Each row's whole weight in the fit, or None if all are one."""
        return self.cases.get("weights")

    @property
    def measures(self) -> Mapping[str, str]:
        """See `ModelInfo`."""
        return {}

    @property
    def predicts_probability(self) -> bool | None:
        """See `ModelInfo`."""
        family = self.measures.get("deviance")
        return None if family is None else family == "Binomial"

    @property
    def glm_family(self) -> Any:
        """For `Design.family`: the `Family`, if this is a plain generalised linear model."""
        return None

    @abstractmethod
    def fit(self, basis: Basis, start: Estimate | None) -> Estimate:
        """Fit ``basis.matrix``. The answer must not depend on ``start``, which only saves time."""

    @abstractmethod
    def predict(self, X: Array, estimate: Estimate, kind: Kind, effects: Effects) -> Array:
        """Predict these rows, whose design is ``X``."""

    def take(self, rows: Rows) -> Self:
        """The same estimator on some of its rows."""
        return replace(self, cases={name: values[rows] for name, values in self.cases.items()})

    def with_response(self, y: Array) -> Self:
        """The same estimator for a transformed response."""
        return replace(self, cases={**self.cases, "y": y})

    def with_copies(self, copies: Array, clusters: Array) -> Self:
        """The same estimator when ``clusters`` were drawn with replacement.

        ``copies`` says which copy of its cluster each row is in. A model with groups gives each
        copy its own, by `copies_apart`.
        """
        return self

    def linear(self, X: Array, estimate: Estimate) -> Array:
        """The linear predictor, with any offset."""
        eta = X @ estimate.coefficients
        return eta + self.cases["offset"] if "offset" in self.cases else eta

    def log_likelihood(self, X: Array, estimate: Estimate) -> float | None:
        """The maximised log-likelihood of a fit to these rows, for `Stepwise`."""
        if "log_density" not in self.kinds:
            return None
        densities = self.predict(X, estimate, "log_density", Effects())
        return float(densities.sum() if self.weights is None else densities @ self.weights)

    def solver(
        self, basis: Basis, estimate: Estimate, approximate: bool, effects: Effects
    ) -> FoldSolver | None:
        """A fast path from the fit to these rows. ``estimate`` is on ``basis.matrix``."""
        return None

    def parameter_names(self, columns: Sequence[str]) -> list[str]:
        """The names of `parameters`."""
        return list(columns)

    def parameters(self, estimate: Estimate) -> Array:
        """The estimate as one vector, in the order that users expect."""
        return np.concatenate([estimate.coefficients.ravel(order="F"), estimate.others])

    def search(self, design: Design) -> ColumnSearch:
        """A function that fits sets of a design's columns to these rows."""

        def fit_each(sets: Sequence[Sequence[int]]) -> tuple[Array, Array]:
            deviances, ranks = [], []
            for columns in sets:
                basis = Basis.of(design.matrix[:, list(columns)], self.weights)
                estimate = self.fit(basis, None)
                deviances.append(-2 * self.log_likelihood(basis.matrix, estimate))  # type: ignore[operator]
                ranks.append(estimate.coefficients.size)
            return np.array(deviances), np.array(ranks)

        return fit_each

    def distance(self, basis: Basis, own: Estimate, other: Estimate) -> float:
        """The root mean square difference between two estimates' linear predictors."""
        change = own.coefficients - other.coefficients
        total = len(self.y) if self.weights is None else self.weights.sum()
        return float(np.sqrt(abs(np.sum(change * (basis.gram @ change))) / total))

    def resolution(self, estimate: Estimate) -> float:
        """The `distance` below which two fits are one."""
        return 1e-3

    def completed(self, X: Array, estimate: Estimate) -> Estimate:
        """An estimate that was made elsewhere, with the ``state`` that predictions need."""
        return estimate

    def for_new(self, frame: pd.DataFrame, **given: Any) -> Self:
        """The estimator for rows that it has never seen, given what a user's ``predict`` takes."""
        offset, exposure = given.pop("offset", None), given.pop("exposure", None)
        if given:
            raise TypeError(f"predict() has no argument {next(iter(given))!r}.")
        if offset is None and exposure is None:
            if "offset" in self.cases:
                raise ValueError(
                    "The model has an offset or an exposure, which new rows need too. Call "
                    "predict(rows, offset=..., exposure=...); from a function of the training "
                    "rows, return a predictor that does so."
                )
            return replace(self, cases={})
        total = np.zeros(len(frame)) + (0 if offset is None else as_floats(offset))
        return replace(
            self, cases={"offset": total + (0 if exposure is None else np.log(as_floats(exposure)))}
        )

    def without_predictors(self) -> Self | None:
        """The estimator of the baseline model, whose design is a constant; None if it has none."""
        return self

    def native(self, X: pd.DataFrame, y: pd.Series, estimate: Estimate) -> Any:
        """The fit as its own library would give it, for attributes such as ``summary``."""
        return None
