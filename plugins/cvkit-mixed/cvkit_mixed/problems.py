"""A mixed model on given arrays, which can be fitted to all rows or to many training sets."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np

from cvkit import Folds
from cvkit.kit import Array, Basis
from cvkit_mixed.engine.design import RandomDesign
from cvkit_mixed.engine.grouping import Grouping, standardiser
from cvkit_mixed.engine.linear import CrossProducts
from cvkit_mixed.engine.links import Likelihood
from cvkit_mixed.engine.objective import BATCH_CELLS, FEW_LEVELS
from cvkit_mixed.families import MixedFamily, Responses
from cvkit_mixed.influence import Influence


class Fits(NamedTuple):
    """The estimates of ``m`` training sets, in a `Problem`'s standardised coordinates.

    Attributes:
        coefficients: (m, rank).
        parameters: (m, k), starting with those of `RandomDesign.roots`.
        scale: (m,): the residual variance, which also multiplies the effects' covariance.
        converged: (m,).
        effects: Gives the modes of the random effects, (m, 1, Q).
        held_effects: With one factor, those of each held-out row's level, if they come cheaper.
        uncertainty: For a normal response: given a block of rows, (m, rows), the variance of
            each row's effects given the training rows, relative to ``scale``.
        held_uncertainty: With ``held_effects``, that of each held-out row.
    """

    coefficients: Array
    parameters: Array
    scale: Array
    converged: Array
    effects: Callable[[], Array]
    held_effects: Array | None = None
    uncertainty: Callable[[slice], Array] | None = None
    held_uncertainty: Array | None = None


class FullFit(NamedTuple):
    """The fit to all rows.

    Attributes:
        fits: A batch of one.
        covariance: That of the coefficients, with the variance parameters held fixed.
        log_likelihood: If the method has one.
        details: Other figures for the summary, by name.
        unimodal: Whether the search found the deviance to have one clear minimum.
        remarks: Sentences for the summary.
    """

    fits: Fits
    covariance: Array
    log_likelihood: float | None
    details: Mapping[str, float] = {}
    unimodal: bool = False
    remarks: Sequence[str] = ()


class Problem(ABC):
    """Subclass this to give the engine another way to estimate a mixed model.

    Attributes:
        X: The fixed-effects design, standardised and of full rank.
        transform: Turns coefficients on `X` into those on the basis that was given.
        to_design: Turns them into those on the user's columns.
        design: The random-effects design.
        has_scale: Whether a residual variance is estimated.
        unit_weight: The weight of a row whose residual variance is `Fits.scale`.
        inflation: The standardised design of an extra zero's logit, if the model has one.
        n_nuisance: How many of `Fits.parameters` come next after those of the covariances, and
            describe a dispersion or an inflation.
        uses_effects: Whether the folds' predictions need their random effects.
    """

    has_scale: ClassVar[bool] = True
    unit_weight = 1.0
    inflation: Array | None = None
    n_nuisance = 0
    uses_effects = True

    def __init__(
        self, basis: Basis, groupings: Sequence[Grouping], responses: Responses, family: MixedFamily
    ) -> None:
        X = basis.matrix
        self.responses, self.family, self.n = responses, family, len(X)
        for each in groupings:
            self._check_levels(each)
        self.design = RandomDesign(groupings)
        self.transform = standardiser(X)
        self.X, self.to_design = X @ self.transform, basis.to_design(self.transform)
        if self.n <= self.X.shape[1]:
            raise ValueError(
                f"There are {self.n} rows for {self.X.shape[1]} fixed effects, which leaves "
                "nothing to estimate variances from. Drop terms, or add rows."
            )

    @property
    def outcome(self) -> Responses:
        """The name that ``responses`` had in version 0.1.0."""
        return self.responses

    def _check_levels(self, grouping: Grouping) -> None:
        if grouping.levels < 2:
            raise ValueError(
                f"{grouping.name} has a single level in these rows, so the variance between its "
                "levels cannot be estimated. Drop its random-effect term, or add more groups."
            )
        if self.has_scale and grouping.levels == self.n:
            raise ValueError(
                f"Each of the {self.n:,} levels of {grouping.name} has one row, so its variance "
                "cannot be told from the residual variance. Drop its random-effect term."
            )

    @property
    def n_variance_parameters(self) -> int:
        """How many of `Fits.parameters`, at the front, describe covariances."""
        return self.design.n_parameters

    @property
    def on_rows(self) -> bool:
        """Whether every fold makes passes over all rows, however few it holds out."""
        return True

    @property
    def needs_fresh_fits(self) -> bool:
        """Whether `fit_folds` would decline most folds."""
        return False

    @abstractmethod
    def fit(self) -> FullFit:
        """Fit all rows, from a cold start."""

    @abstractmethod
    def fit_folds(self, folds: Folds) -> Fits:
        """Fit each split's training rows, which have full rank and hold no row twice."""

    @cached_property
    def full(self) -> FullFit:
        """The result of `fit`."""
        return self.fit()

    def unimodal_folds(self, folds: Folds) -> Array:
        """Which splits' deviances are too like the full fit's to have a second minimum."""
        if not self.full.unimodal or self.design.leader.levels < FEW_LEVELS:
            return np.zeros(len(folds), dtype=bool)
        return self._influence.is_slight(folds.held)

    @cached_property
    def _influence(self) -> Influence:
        fits, (y, weights, _, offset) = self.full.fits, self.responses
        effects = self.design.on_rows(fits.effects())[:, 0]
        eta = offset + self.X @ fits.coefficients[0] + effects
        residuals = y - eta
        if not self.family.is_gaussian:
            point = self._full_likelihood(eta[:, None])
            weight = np.maximum(point.weight[:, 0], 1e-300)
            weights, residuals = weights * weight, point.score[:, 0] / weight
        both = np.array([residuals, residuals + effects])
        return Influence(self.design, self.X, weights, both)

    def moments(self) -> CrossProducts | None:
        """The unweighted cross-products of `X` and the full fit's residuals, if already known."""
        return None

    def dispersion(self, fits: Fits) -> Array:
        """That of each training set: for a normal response, the variance of a row of weight one."""
        return fits.scale * self.unit_weight

    def inflation_coefficients(self, fits: Fits) -> Array:
        """Each training set's coefficients on `inflation`."""
        return fits.coefficients[:, :0]

    def inflation_covariance(self) -> Array:
        """Their covariance in the full fit."""
        return np.empty((0, 0))

    def _full_likelihood(self, eta: Array) -> Likelihood:
        """At the full fit's other parameters, for (n, 1) predictors."""
        return self.family.likelihood(eta, self.responses.y[:, None])

    def covariance(self) -> Array:
        """The coefficients' covariance for a summary, if it costs more than `fit` should pay."""
        return self.full.covariance

    def diverging(self) -> Array | None:
        """Under separation, the direction in which the coefficients run off."""
        return None

    def batch_size(self, folds: Folds) -> int:
        """How many of these splits to fit at once."""
        return max(1, BATCH_CELLS // self.design.footprint)


def subset(folds: Folds, splits: Array) -> Folds:
    """Splits with the training rows of some of these."""
    return Folds.from_tests(folds.n, [folds.held.test(split) for split in splits])


def training_rows(folds: Folds) -> Array:
    """Ones and zeros, (n, m): whether each split trains on each row."""
    held = folds.held
    mask = np.ones((held.n, len(held)))
    mask[held.rows, held.owner] = 0
    return mask
