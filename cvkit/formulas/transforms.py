"""Transformations that learn from data: on the first call they learn, later they only apply."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cvkit.common.arrays import Array
from cvkit.common.frames import as_floats
from cvkit.common.notes import note

# These only shift and scale their input or, as poly does, mix its powers.
_SHIFTING = ("patsy.state", "formulaic.transforms.scale", "formulaic.transforms.patsy_compat")
_MIXING = "formulaic.transforms.poly"


class Knots(NamedTuple):
    """A spline's knots and bounds are fixed, or ``number`` evenly spaced quantiles of ``values``.

    If ``distinct``, each value counts once however often it occurs.
    """

    values: Array
    number: int
    distinct: bool


def learns(function: Any) -> bool:
    """Whether patsy or formulaic regards a function as learning from data."""
    return hasattr(function, "__patsy_stateful_transform__") or hasattr(
        function, "__is_stateful_transform__"
    )


class Learner:
    """A call, spelled ``code``, of a function that `learns`."""

    def __init__(self, function: Any, code: str) -> None:
        self.function, self._code = function, code

    @property
    def _origin(self) -> Any:
        return getattr(self.function, "__patsy_stateful_transform__", self.function)

    @property
    def shifts(self) -> bool:
        """Whether all that it learns is a centre and a scale."""
        return self._origin.__module__ in _SHIFTING

    def knots(self, trained: Any, x: Any) -> list[Knots] | None:
        """What sets the span of its columns and a constant, or None if that is not known."""
        if self.shifts or self._origin.__module__ == _MIXING:
            return []
        places, values = getattr(trained, "knots", None), as_floats(x).ravel()
        if places is None or not (min(places) <= values.min() and values.max() <= max(places)):
            return None
        return [Knots(values, len(places), distinct=isinstance(trained, _Memorised))]

    def untrained(self) -> Callable[..., Any]:
        """A fresh copy of the function."""
        origin = self._origin
        if origin.__module__ in ("patsy.splines", "formulaic.transforms.basis_spline"):
            return _Spline(self._code, origin.__module__ == "patsy.splines")
        if origin.__module__ == "patsy.state" and origin.__name__ == "Standardize":
            return _Standardize()
        return partial(self._with_state, {}) if origin is self.function else _Memorised(origin())

    def _with_state(self, state: dict[str, Any], /, *args: Any, **options: Any) -> Any:
        return self.function(*args, _state=state, **options)

    def __reduce__(self) -> tuple[Any, ...]:
        # Some of formulaic's functions do not pickle, so they go by name.
        known = formulaic_names() if hasattr(self.function, "__is_stateful_transform__") else {}
        name = next((name for name, each in known.items() if each is self.function), None)
        return (
            (Learner, (self.function, self._code)) if name is None else (_named, (name, self._code))
        )


def formulaic_names() -> dict[str, Any]:
    """What formulaic lets every formula use."""
    from formulaic.transforms import TRANSFORMS

    return TRANSFORMS


def _named(name: str, code: str) -> Learner:
    return Learner(formulaic_names()[name], code)


class _Memorised:
    def __init__(self, transform: Any) -> None:
        self._transform, self._trained = transform, False

    def __getstate__(self) -> tuple[Any, ...]:
        # patsy forbids pickling its transforms, though all that they hold is plain.
        return type(self._transform), vars(self._transform), self._trained

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        kind, learned, self._trained = state
        self._transform = kind()
        vars(self._transform).update(learned)

    @property
    def knots(self) -> Array | None:
        """Those of patsy's ``cr`` and ``cc``, with the bounds."""
        is_patsy = type(self._transform).__module__ == "patsy.mgcv_cubic_splines"
        return getattr(self._transform, "_all_knots", None) if is_patsy else None

    def learn(self, *args: Any, **options: Any) -> None:
        self._transform.memorize_chunk(*args, **options)
        self._transform.memorize_finish()
        self._trained = True

    def __call__(self, *args: Any, **options: Any) -> Any:
        if not self._trained:
            self.learn(*args, **options)
        if type(self._transform).__name__ in ("CR", "CC"):
            return _by_value(self._transform.transform, as_floats(args[0]).ravel())
        return self._transform.transform(*args, **options)


def _by_value(basis: Callable[[Array], Array], values: Array) -> Array:
    """A basis at many values. Where they repeat, as ages do, it is evaluated once at each."""
    if len(values) < 2000 or len(np.unique(values[:500])) > 400:
        return basis(values)
    codes, distinct = pd.factorize(values, use_na_sentinel=False)
    return basis(distinct).take(codes, axis=0)


class _Standardize:
    """patsy's ``standardize``, which loops over rows in Python."""

    _moments: tuple[Array, Array] | None = None

    def __call__(self, x: Any, center: bool = True, rescale: bool = True, ddof: int = 0) -> Array:
        values = as_floats(x)
        if self._moments is None:
            self._moments = values.mean(axis=0), values.std(axis=0, ddof=ddof)
        mean, deviation = self._moments
        # A column that is constant in training has nothing to be rescaled by.
        return (values - mean * center) / np.where(rescale & (deviation > 0), deviation, 1)


class _Spline:
    """``bs``, continuing its end polynomials where both engines would raise."""

    def __init__(self, code: str, patsy: bool) -> None:
        self._code, self._patsy = code, patsy
        self._void = False
        self._basis: Any = None
        self._formulaic: dict[str, Any] | None = None

    def learn(
        self,
        x: Any,
        df: int | None = None,
        knots: Any = None,
        degree: int = 3,
        include_intercept: bool = False,
        lower_bound: float | None = None,
        upper_bound: float | None = None,
        extrapolation: str = "raise",
    ) -> None:
        """Place the knots, without the cost of evaluating the basis."""
        known = as_floats(x).ravel()
        known = np.sort(known[~np.isnan(known)])
        lower = known[0] if lower_bound is None else lower_bound
        upper = known[-1] if upper_bound is None else upper_bound
        if knots is None:
            count = (df or 0) - degree - include_intercept
            inside = known
            if extrapolation != "extend":  # formulaic then places knots among all the values
                inside = known[known.searchsorted(lower) : known.searchsorted(upper, "right")]
            places = np.arange(1, count + 1) / (count + 1) * (len(inside) - 1)
            below = places.astype(np.intp)
            knots = inside[below] + (places - below) * (inside[below + 1] - inside[below])
        self.knots = [lower, *np.clip(knots, lower, upper), upper]
        # With a knot on its upper bound, patsy's basis, and so the model's, vanishes there.
        self._void = self._patsy and bool((np.asarray(knots) == upper).any())
        self._basis = _basis(np.sort(knots), lower, upper, degree, include_intercept)
        if not self._patsy and not all(lower < knot < upper for knot in knots):
            # formulaic's recursion has its own values for knots on or beyond the bounds.
            sequence = [*[lower] * (degree + 1), *knots, *[upper] * (degree + 1)]
            state = {"lower_bound": lower, "upper_bound": upper, "knots": sequence}
            options = {"degree": degree, "include_intercept": include_intercept, "_state": state}
            options["extrapolation"] = "extend" if extrapolation == "raise" else extrapolation
            self._formulaic = options
        self._extrapolation = extrapolation

    def __call__(self, x: Any, *arguments: Any, **options: Any) -> Array:
        if self._basis is None:
            self.learn(x, *arguments, **options)
        values, extrapolation = as_floats(x).ravel(), self._extrapolation
        if self._formulaic is not None:
            columns = formulaic_names()["bs"](values, **self._formulaic)
            return np.column_stack(list(columns.values()))
        lower, upper = self._basis.t[[0, -1]]
        beyond = (values < lower) | (values > upper)
        if extrapolation == "clip":
            return self._basis(values.clip(lower, upper))
        if extrapolation == "zero":
            return self._basis(values) * ~beyond[:, None]
        if extrapolation == "na":
            return np.where(beyond[:, None], np.nan, self._basis(values))
        basis = _by_value(self._basis, values)
        if beyond.any() and extrapolation == "raise":
            note(
                f"{self._code} is extrapolated beyond its training range, "
                "by continuing its end polynomials."
            )
        return basis * (values != upper)[:, None] if self._void else basis


def _basis(knots: Array, lower: float, upper: float, degree: int, intercept: bool) -> Any:
    """The basis functions as one spline. A knot outside the range gives a column of zeros."""
    from scipy.interpolate import BSpline

    if lower == upper:
        raise ValueError(f"A spline needs a range of values, but all are {lower:g}.")
    inner = knots[(knots > lower) & (knots < upper)]
    ends = np.ones(degree + 1)
    columns = np.eye(len(inner) + degree + 1, len(knots) + degree + 1, (knots <= lower).sum())
    sequence = np.concatenate([lower * ends, inner, upper * ends])
    return BSpline.construct_fast(
        sequence, np.ascontiguousarray(columns[:, 0 if intercept else 1 :]), degree
    )
