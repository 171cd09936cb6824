"""The bounded series by which an ordered model leaves out a few of many rows.

A row's likelihood is ``P = F(u) - F(l)``, for the ends ``l`` and ``u`` of its interval. Its two
predictors are the interval's midpoint, and its width ``w`` times ``1 + 2 / w`` at the full fit, as
a narrow interval's likelihood is sensitive to its width. The first and last classes have their one
finite end, and zero. Both are linear in the design and the indicators of the row's class.
"""

import numpy as np
from scipy.linalg import block_diag

from cvkit import Folds
from cvkit.kit import Array, Basis, Derivatives, Rows, Series
from cvkit_multinomial.cumulative import Cumulative
from cvkit_multinomial.latent import Bounded

_TOLERANCE = 9e-7  # on the probabilities
_REACH = 0.05  # the largest move of a predictor for which the bounds hold
_SIGNS = np.array([[-1.0], [1.0]])  # of the lower and upper ends in P
_END_MOVE = 1.5  # the most that an end moves when neither predictor moves by more than one


class CumulativeSeries(Series):
    """A `Series` in the two predictors' coefficients, which moves only as the parameters can.

    Args:
        whitener: That of the information about the parameters.
    """

    def __init__(
        self, likelihood: Cumulative, parameters: Array, basis: Basis, whitener: Array
    ) -> None:
        intervals = Intervals(likelihood, parameters)
        to_coefficients = intervals.to_coefficients()
        self._to_parameters = np.linalg.pinv(to_coefficients)
        square = np.zeros((len(to_coefficients),) * 2)
        square[:, : len(parameters)] = to_coefficients @ whitener
        X = np.hstack([likelihood.X, np.eye(likelihood.count)[likelihood.y, 1:]])
        orthogonaliser = block_diag(basis.whitener, np.diag(np.bincount(likelihood.y)[1:] ** -0.5))
        super().__init__(X, orthogonaliser, square, intervals.derivatives(whitener))

    def leave_out(self, folds: Folds) -> tuple[Array, Array]:
        changes, settled = super().leave_out(folds)
        return changes @ self._to_parameters.T, settled


class Intervals:
    """Each row's interval at the full fit, as a function of its two predictors."""

    def __init__(self, likelihood: Cumulative, parameters: Array) -> None:
        assert isinstance(likelihood.latent, Bounded)
        self._likelihood, self._latent = likelihood, likelihood.latent
        self._ends = np.concatenate(likelihood.interval(parameters[None]))
        thresholds = parameters[likelihood.X.shape[1] :]
        self._width_scales = 1 + 2 / np.diff(thresholds, prepend=0)
        # How far the upper end moves with the second predictor. The lower end moves back as far.
        self._half_widening = np.r_[0, 0.5 / self._width_scales, 0][likelihood.y]

    def to_coefficients(self) -> Array:
        """The matrix that turns the parameters into the coefficients of each predictor in turn."""
        p, count = self._likelihood.X.shape[1], self._likelihood.count
        thresholds = np.eye(count - 1)[:, 1:]  # the first is zero
        lower, upper = (
            np.vstack([thresholds[:1], thresholds]),
            np.vstack([thresholds, thresholds[-1:]]),
        )
        matrix = np.zeros((2, p + count - 1, p + count - 2))
        matrix[0, :p, :p] = -np.eye(p)
        matrix[0, p:, p:] = (lower + upper)[1:] / 2
        matrix[1, p:-1, p:] = (upper - lower)[1:-1] * self._width_scales[:, None]
        return np.concatenate(matrix)

    def _ratios(self, order: int, moves: Array | None = None, rows: Rows = slice(None)) -> Array:
        """(2, rows): a derivative of ``P`` by each end, over ``P``, once the predictors move."""
        ends = self._ends[:, rows]
        if moves is not None:
            ends = ends + moves[0] + _SIGNS * moves[1] * self._half_widening[rows]
        derivative = (self._latent.density, self._latent.slope, self._latent.curvature)[order - 1]
        return _SIGNS * derivative(ends) / self._latent.between(*ends)

    def _by_predictors(self, ratios: Array, rows: Rows, *predictors: int) -> Array:
        """The chain rule, from the ends to some predictors. ``P`` has no mixed derivatives."""
        return (ratios * (_SIGNS * self._half_widening[rows]) ** sum(predictors)).sum(axis=0)

    def scores(self, moves: Array, rows: Rows) -> Array:
        """(2, rows): the gradient of ``log P`` when the predictors move from the full fit."""
        ratios = self._ratios(1, moves, rows)
        return np.array([self._by_predictors(ratios, rows, each) for each in (0, 1)])

    def information(self, moves: Array | None = None) -> Array:
        """(2, 2, n): minus the second derivatives of ``log P``."""
        every = slice(None)
        first, second = self._ratios(1, moves), self._ratios(2, moves)
        scores = np.array([self._by_predictors(first, every, a) for a in (0, 1)])
        curvatures = [[self._by_predictors(second, every, a, b) for a in (0, 1)] for b in (0, 1)]
        return scores * scores[:, None] - np.array(curvatures)

    def third_derivative(self, rows: slice, a: int, b: int, c: int) -> Array:
        """Of ``log P``: a third cumulant, where the derivatives of ``P`` over ``P`` are moments."""
        ratios = [self._ratios(order, None, rows) for order in (1, 2, 3)]

        def moment(*predictors: int) -> Array:
            return self._by_predictors(ratios[len(predictors) - 1], rows, *predictors)

        pairs = moment(a, b) * moment(c) + moment(a, c) * moment(b) + moment(b, c) * moment(a)
        return moment(a, b, c) - pairs + 2 * moment(a) * moment(b) * moment(c)

    def rates(self) -> Array:
        """Along a move of ``e``, a row's information ``I`` has ``|I'| <= r e I`` and
        ``|I''| <= (r e)^2 I``, for these ``r``."""
        furthest = np.nan_to_num(abs(self._ends), posinf=0).max(axis=0) + _END_MOVE * _REACH
        return _END_MOVE * self._latent.steepness(furthest)

    def derivatives(self, whitener: Array) -> Derivatives:
        rates = self.rates()
        largest = self.information() * np.exp(rates * _REACH)  # anywhere within reach
        return Derivatives(
            np.zeros(self._ends.shape),
            self.scores,
            self.third_derivative,
            contrasts=np.eye(2),
            curvatures=abs(largest).sum(axis=(0, 1)),
            bends=lambda order, a, b: rates**order * largest[a, b],
            reach=_REACH,
            allowed=_TOLERANCE * self._own_share(whitener),
        )

    def _own_share(self, whitener: Array) -> Array:
        """How far a step can move a row's midpoint, over how far it can move any of its cuts.

        The series bounds the error of the row's own predictors, but its probabilities read every
        threshold. Each is the difference of two values of ``F``, whose slope is below a half.
        """
        X, y = self._likelihood.X, self._likelihood.y
        linear, p = X @ whitener[: X.shape[1]], X.shape[1]
        thresholds = np.vstack([np.zeros(len(whitener)), whitener[p:]])
        lower, upper = (thresholds.take(each, axis=0, mode="clip") for each in (y - 1, y))
        longest = np.max([np.linalg.norm(each - linear, axis=1) for each in thresholds], axis=0)
        return np.linalg.norm((lower + upper) / 2 - linear, axis=1) / longest
