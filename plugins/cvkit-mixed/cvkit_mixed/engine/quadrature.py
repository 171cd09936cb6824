"""Averages over a normal effect on the linear predictor.

All use the trapezoid rule. For these smooth integrands its error falls exponentially with the
number of nodes, and unlike Gauss-Hermite's it stays near 1e-10 however large the variance is.
"""

import numpy as np
from scipy import special

from cvkit.kit import Array
from cvkit_mixed.engine.links import Likelihood, Logit, LogLink, Probit
from cvkit_mixed.engine.observations import AtPredictor

_DIGITS = 23.0  # minus the logarithm of the error allowed
_REACH = np.sqrt(2 * _DIGITS)  # where a standard normal density has fallen that far
_WIDE = 4.0  # past this standard deviation, the link's own distribution is the narrower one


def average_mean(likelihood: type[Likelihood], eta: Array, variance: Array) -> Array:
    """The expected mean at ``eta`` plus a normal effect. ``variance`` broadcasts to ``eta``."""
    if issubclass(likelihood, LogLink):
        return likelihood(eta + variance / 2).mean
    if likelihood is Probit:
        return special.ndtr(eta / np.sqrt(1 + variance))
    deviation = np.sqrt(variance)
    mean = _over_effect(likelihood, eta, np.minimum(deviation, _WIDE))
    if (deviation > _WIDE).any():
        deviation = np.broadcast_to(deviation, eta.shape)
        wide = deviation > _WIDE
        mean[wide] = _over_threshold(likelihood, eta[wide], deviation[wide])
    return np.minimum(mean, 1, out=mean)


def _strip(likelihood: type[Likelihood]) -> float:
    """How far from the real axis the inverse link stays bounded."""
    return np.pi if likelihood is Logit else np.pi / 2


def _over_effect(likelihood: type[Likelihood], eta: Array, deviation: Array) -> Array:
    widest = np.fmax.reduce(deviation, axis=None, initial=1e-3)
    strip = min(_strip(likelihood) / widest, _REACH)
    spacing = 2 * np.pi * strip / (_DIGITS + strip**2 / 2)
    # A rare event owes most of its probability to effects one deviation out.
    count = int((_REACH + widest) / spacing)
    nodes = spacing * np.arange(-count, count + 1)
    weights = special.softmax(-(nodes**2) / 2)
    total = np.zeros(eta.shape)
    if likelihood is not Logit:
        for node, weight in zip(nodes, weights, strict=True):
            total += weight * likelihood(eta + node * deviation).mean
        return total
    odds_against, term = np.exp(-np.maximum(eta, -600)), np.empty(eta.shape)
    for node, weight in zip(nodes, weights, strict=True):  # one exponential serves every node
        np.multiply(odds_against, np.exp(-node * deviation), out=term)
        term += 1
        total += np.divide(weight, term, out=term)
    return total


def _over_threshold(likelihood: type[Likelihood], eta: Array, deviation: Array) -> Array:
    """The probability that ``eta`` plus the effect passes a threshold drawn from the link."""
    nodes = np.arange(-1.5 * _DIGITS, 1.5 * _DIGITS, 1.6 * np.pi * _strip(likelihood) / _DIGITS)
    failure = likelihood(nodes, 0.0)
    density = -failure.score * np.exp(failure.log_likelihood)
    pairs = zip(nodes, density / density.sum(), strict=True)
    return np.sum(
        [weight * special.ndtr((eta - node) / deviation) for node, weight in pairs], axis=0
    )


def log_marginal_likelihood(
    likelihood: AtPredictor, eta: Array, variance: Array, y: Array, trials: Array
) -> Array:
    """``log E exp(trials * log_likelihood)``, for arrays of one shape.

    A large count makes the integrand far narrower than the effect's density, so the nodes are
    spread between the points where each row's own integrand has died away.
    """
    deviation = np.sqrt(variance)

    def at(x: Array) -> tuple[Likelihood, Array]:
        point = likelihood(eta + deviation * x, y)
        return point, trials * point.log_likelihood - x * x / 2

    def slope(point: Likelihood, x: Array) -> Array:
        return trials * deviation * point.score - x

    mode = np.zeros(eta.shape)
    for _ in range(200):
        point, peak = at(mode)
        curvature = 1 + trials * variance * point.curvature
        step = slope(point, mode) / curvature
        mode += step / np.maximum(1, abs(step) * deviation)
        if not (step**2 * curvature > 1e-4).any():
            break

    ends = []
    for side in (-1, 1):
        # The logarithm is concave, so Newton's steps close in on each end from outside.
        end = mode + side * np.minimum(_REACH / np.sqrt(curvature), 3 / (deviation + 1e-9))
        for _ in range(8):
            point, log_integrand = at(end)
            end = end - (log_integrand - peak + _DIGITS) / slope(point, end)
            end = np.clip(end, mode - 1.1 * _REACH, mode + 1.1 * _REACH)
        ends.append(end)
    width = ends[1] - ends[0]
    widest = np.fmax.reduce(width * deviation, axis=None, initial=0)
    count = int(np.clip(widest / 0.15, 40, 4000))
    total = np.zeros(eta.shape)
    for fraction in np.linspace(0, 1, count + 1):
        total += np.exp(at(ends[0] + fraction * width)[1] - peak)
    return peak + np.log(total * width / (count * np.sqrt(2 * np.pi)))
