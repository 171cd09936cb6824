"""The families that can be penalised."""

from typing import Any

import numpy as np

import cvkit
from cvkit.kit import Array

# The links under which any linear predictor is allowed and the deviance is convex.
_LINKS = {
    "Gaussian": ("identity",),
    "Binomial": ("logit", "probit", "cloglog", "loglog"),
    "Poisson": ("log",),
}


class Normal:
    """Least squares, with those methods of `cvkit.kit.Family` that the solvers call."""

    def mean(self, eta: Array) -> Array:
        return eta

    def score(self, eta: Array, y: Array) -> Array:
        return y - eta

    def curvature(self, eta: Array, y: Array) -> Array:
        return np.ones_like(eta)

    def deviance(self, eta: Array, y: Array) -> Array:
        return (y - eta) ** 2


class ExtremeValue:
    """A binomial family with the cloglog link or, ``mirrored``, the loglog link.

    With ``t = exp(eta)``, the cloglog's log-likelihood is ``y log(1 - exp(-t)) - (1 - y) t``.
    Working from ``t``, and not from the mean, keeps the digits in the tails that the optimality
    conditions need. The deviance omits a constant.
    """

    binomial = True

    def __init__(self, family: Any, mirrored: bool) -> None:
        self.native, self.mean, self._sign = family.native, family.mean, -1 if mirrored else 1

    def _parts(self, eta: Array, y: Array) -> tuple[Array, Array]:
        """``t``, kept finite and positive, and the cloglog's response."""
        return np.exp((self._sign * eta).clip(-700, 700)), y if self._sign > 0 else 1 - y

    def score(self, eta: Array, y: Array) -> Array:
        t, y = self._parts(eta, y)
        return self._sign * (y * t / np.expm1(t) - (1 - y) * t)

    def curvature(self, eta: Array, y: Array) -> Array:
        t, y = self._parts(eta, y)
        ratio = t / np.expm1(t)
        return y * ratio * (ratio + t - 1) + (1 - y) * t

    def deviance(self, eta: Array, y: Array) -> Array:
        t, y = self._parts(eta, y)
        return 2 * ((1 - y) * t - y * np.log(-np.expm1(-t)))


def family_of(design: cvkit.Design | None, name: str) -> Any:
    """The family of the model called ``name``, if it is one that can be penalised."""
    if design is not None and design.least_squares:
        return Normal()
    family = None if design is None else design.family
    if family is not None and family.known:
        link = type(family.native.link).__name__.lower()
        if family.concave and link in _LINKS.get(family.name, ()):
            if link in ("cloglog", "loglog"):
                return ExtremeValue(family, mirrored=link == "loglog")
            return Normal() if family.name == "Gaussian" else family
    raise ValueError(
        f"ElasticNet cannot penalise {name}. It takes OLS and WLS, binomial models with the "
        "logit, probit, cloglog or loglog link, and Poisson models with the log link, all fitted "
        "without a penalty. Fit one of those, or use cvkit.Stepwise."
    )
