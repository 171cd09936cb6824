"""The cross-validated criterion at each penalty."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

import cvkit
from cvkit.kit import Array, Effects, Estimate, MatrixFit, blocks, take_rows
from cvkit_elastic_net.problem import Problem

_FROM_THE_MEAN = ("mean", "score", "label", "probability")
_MOST_PREDICTIONS = 2**21  # to hold at once: 16 MB


class SplitFit(NamedTuple):
    """One split's path, and the design of all rows that its coefficients refer to."""

    X: Array
    path: Array


class Curve(NamedTuple):
    """A criterion at each penalty, from the largest down.

    Attributes:
        values: NaN where the criterion is not defined.
        errors: Gives their standard errors: NaN where there is none. For a step, the best's may
            stand for all.
    """

    criterion: cvkit.Criterion
    values: Array
    errors: Callable[[], Array]

    @property
    def _defined(self) -> dict[int, float]:
        return {place: v for place, v in enumerate(self.values.tolist()) if not np.isnan(v)}

    @property
    def best(self) -> int:
        """The place of the best penalty. A tie goes to the larger."""
        return self.criterion.best(self._defined)

    @property
    def one_se(self) -> int | None:
        """The place of the largest penalty within a standard error of the best, if it has one."""
        margin = self.errors()[self.best]
        return None if np.isnan(margin) else self.criterion.within(margin, self._defined)[0]


class SplitPaths(NamedTuple):
    """The paths of some splits. If ``fits`` is a list, it is read a few penalties at a time."""

    training: cvkit.Training
    problem: Problem
    folds: cvkit.Folds
    fits: Iterable[SplitFit]
    penalty_count: int

    def squared_error_curve(self) -> Curve:
        """The curve for all penalties at once, keeping no predictions.

        Its standard error is that of independent, unweighted rows that are each tested once.
        """
        training, folds = self.training, self.folds
        weights = np.ones(folds.n) if training.weights is None else training.weights
        total, centre = 0.0, None
        sums, squares = np.zeros((2, self.penalty_count))
        for test, fit in zip(folds, self.fits, strict=True):
            test = test[weights[test] > 0]
            for block in blocks(len(test), self.penalty_count):
                rows = test[block]
                losses = self._means(fit, rows)
                losses -= self.problem.y[rows]
                losses *= losses
                if centre is None:  # deviations from a first mean keep the digits of the variance
                    centre = np.nan_to_num(losses.mean(axis=1), posinf=0)
                losses -= centre[:, None]
                total += weights[rows].sum()
                sums += losses @ weights[rows]
                squares += np.vecdot(losses, losses)
        assert centre is not None
        shifts = sums / total
        errors = np.sqrt(np.maximum(squares / total - shifts**2, 0) / (total - 1))
        return Curve(training.criterion, centre + shifts, lambda: errors)

    def scored_curve(self, every_se: bool) -> Curve:
        """The curve of any criterion, with a standard error at every penalty or only the best."""
        criterion, count = self.training.criterion, self.penalty_count
        values, errors = np.full((2, count), np.nan)
        best: tuple[int, cvkit.InnerScore] | None = None  # a score holds all its predictions
        for place, score in self._scores():
            values[place] = score.value
            if every_se:
                errors[place] = _se(score)
            elif not np.isnan(score.value):
                rivals = {} if best is None else {best[0]: best[1].value}
                if criterion.best(rivals | {place: score.value}) == place:
                    best = place, score
        if best is None:
            return Curve(criterion, values, lambda: errors)
        return Curve(criterion, values, lambda: np.full(count, _se(best[1])))

    def _scores(self) -> Iterator[tuple[int, cvkit.InnerScore]]:
        """The place and score of each penalty at which the criterion is defined."""
        kind, count = self.training.criterion.kind, self.penalty_count
        kind = cvkit.PredictionKind.of("mean" if kind in _FROM_THE_MEAN else kind)
        parts, failures = [slice(0, count)], 0
        if isinstance(self.fits, list):
            parts = list(blocks(count, len(self.folds.rows), _MOST_PREDICTIONS))
        for part in parts:
            for place, predictions in enumerate(self._predictions(kind, part), part.start):
                try:
                    yield place, self.training.score(predictions, self.folds, kind)
                except ValueError:  # as for a calibration slope when every prediction is the same
                    failures += 1
                    if failures == count:
                        raise

    def _predictions(self, kind: cvkit.PredictionKind, part: slice) -> Array:
        """(these penalties, test rows of each split in turn, ...)."""
        folds = self.folds
        predictions = np.empty((part.stop - part.start, len(folds.rows), *map(int, kind.shape)))
        # The model's own estimator knows the trials and the dispersion, which a design lacks.
        estimator = None if kind == "mean" else matrix_fit(self.training).estimator
        for split, (X, path) in enumerate(self.fits):
            fit = SplitFit(X, path[part])
            test, entries = folds.test(split), slice(*folds.bounds[split : split + 2])
            if estimator is None:
                predictions[:, entries] = self._means(fit, test)
                continue
            # A training set matters to the distribution only through a free dispersion.
            train = folds.train(split) if self.problem.is_least_squares else test
            trained, tested = estimator.take(train), estimator.take(test)
            X_train, X_test = take_rows(fit.X, train), take_rows(fit.X, test)
            for own, coefficients in zip(predictions, fit.path, strict=True):
                used = coefficients != 0
                estimate = trained.completed(X_train[:, used], Estimate(coefficients[used]))
                own[entries] = tested.predict(X_test[:, used], estimate, kind, Effects())
        return predictions

    def _means(self, fit: SplitFit, rows: Array) -> Array:
        """(penalties, rows)."""
        eta = fit.path @ take_rows(fit.X, rows).T
        if self.problem.offset is not None:
            eta += self.problem.offset[rows]
        return self.problem.family.mean(eta)


def _se(score: cvkit.InnerScore) -> float:
    return np.nan if score.se is None else score.se


def is_squared_error(training: cvkit.Training) -> bool:
    """Whether the criterion is the mean squared error of the design's own response."""
    criterion = training.criterion
    plain = criterion.kind == "mean" and criterion.finish is None and criterion.combine is None
    return plain and criterion.loss is cvkit.squared_error and not training.edited


def matrix_fit(training: cvkit.Training) -> MatrixFit:
    """A fit with every column of the design, for its arrays. Its coefficients mean nothing."""
    design = training.design()
    assert design is not None
    fit = training.with_coefficients(np.full(len(design.names), 1e-300)).fit()
    if not isinstance(fit, MatrixFit):
        raise ValueError(
            f"{training.name} is not a matrix model, so ElasticNet can neither learn its terms "
            "again nor read its distribution. Use fixed columns and a criterion such as 'mse'."
        )
    return fit
