"""The plain loop over splits, and its comparison with cvkit."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from statsmodels.tools.sm_exceptions import PerfectSeparationError

import cvkit
from cvkit.kit import Array
from sweep.data import pick
from sweep.harness import NoReference

# Of more splits than this, only the first are refitted. The generators put awkward rows first.
_MOST_REFITS = 5


class Splits(NamedTuple):
    """Arguments for ``cvkit.cv``, and the training and test rows that they should give."""

    options: dict[str, Any]
    pairs: list[tuple[Array, Array]]

    @classmethod
    def by_label(cls, labels: Array, **options: Any) -> "Splits":
        rows = np.arange(len(labels))
        pairs = [(rows[labels != each], rows[labels == each]) for each in np.unique(labels)]
        return cls(options or {"folds": labels}, pairs)

    @classmethod
    def windows(cls, rng: Generator, n: int, width: int) -> "Splits":
        """Each trains on a run of rows, and tests the next one."""
        tested = np.sort(rng.choice(np.arange(width, n), 8, replace=False))
        pairs = [(np.arange(row - width, row), np.array([row])) for row in tested]
        return cls({"folds": pairs}, pairs)

    @classmethod
    def draw(
        cls, rng: Generator, n: int, schemes: Sequence[str] = ("k", "loo", "clusters", "given")
    ) -> "Splits":
        match pick(rng, schemes):
            case "loo":
                return cls.by_label(np.arange(n), k="loo")
            case "clusters":
                labels = rng.integers(max(5, n // 4), size=n)
                return cls.by_label(labels, clusters=labels)
            case "given":  # some rows neither train nor test
                parts = np.array_split(rng.permutation(n), 6)
                pairs = [
                    (np.sort(np.concatenate(parts[:j] + parts[j + 2 :])), np.sort(parts[j]))
                    for j in range(3)
                ]
                return cls({"folds": pairs}, pairs)
        return cls.by_label(rng.permutation(n) % pick(rng, [3, 5]))


class HeldOut(NamedTuple):
    """What the reference predicts for one split's test rows."""

    mean: Array
    log_density: Array | None = None


def require(condition: Any) -> None:
    """Give up a data set whose reference cannot be trusted."""
    if not condition:
        raise NoReference


@contextmanager
def library_may_fail() -> Iterator[None]:
    try:
        yield
    except (ValueError, ArithmeticError, np.linalg.LinAlgError, PerfectSeparationError) as error:
        raise NoReference from error


def users_fit(model: Any, **options: Any) -> Any:
    """The fit to all rows. It may have stopped short, but it must have parameters."""
    with library_may_fail():
        fit = model.fit(**options)
    require(np.isfinite(np.asarray(fit.params)).all())
    return fit


def newton_step(score: Array, hessian: Array) -> Array:
    """The way to the maximum, which must be a clear one, for columns of ordinary size."""
    require(np.isfinite(hessian).all() and np.isfinite(score).all())
    require(np.linalg.eigvalsh(-hessian)[0] > 1e-6)
    return np.linalg.solve(-hessian, score)


def assert_close(got: Any, want: Any, tolerance: float, what: str = "predictions") -> None:
    """Relative to each value, or for a value near zero to a typical one."""
    got, want = np.asarray(got, dtype=float), np.asarray(want, dtype=float)
    gap = np.max(abs(got - want) / (abs(want) + np.median(abs(want)) + 1e-300))
    assert gap <= tolerance, f"{what} are off by {gap:.2g}"


def assert_agrees(
    fit: Any,
    reference: Callable[[Array, Array], HeldOut],
    splits: Splits,
    tolerance: float = 1e-6,
    **options: Any,
) -> None:
    """Compare held-out predictions, and the log score, with ``reference(train, test)``."""

    def refit(pairs: Sequence[tuple[Array, Array]]) -> list[HeldOut]:
        with library_may_fail():
            return [reference(train, test) for train, test in pairs]

    checked = splits.pairs[:_MOST_REFITS]
    expected, rows = refit(checked), np.concatenate([test for _, test in checked])
    means = np.concatenate([each.mean for each in expected])
    densities = [each.log_density for each in expected if each.log_density is not None]
    require(np.isfinite(means).all())
    if scored := bool(densities) and np.isfinite(np.concatenate(densities)).all():
        counted = np.bincount(rows, minlength=int(fit.model.endog.shape[0]))
        options |= {"criterion": "log_score", "weights": counted}
    try:
        result = cvkit.cv(fit, **splits.options, **options)
    except Exception:
        everything = np.arange(len(fit.model.endog))
        refit([(everything, everything), *splits.pairs[_MOST_REFITS:]])  # these may be to blame
        raise
    predicted = result.probabilities if means.ndim > 1 else result.predictions
    assert_close(predicted.loc[rows], means, tolerance)
    if scored:
        # A log density magnifies an error in the mean by the standardised residual.
        losses = -np.concatenate(densities)
        gap = abs(result.value - losses.mean()) / (1 + abs(losses).mean())
        assert gap <= 10 * tolerance, f"the log score is off by {gap:.2g}"
