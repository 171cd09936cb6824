"""A global search of a mixed model's likelihood, which shares nothing with cvkit-mixed.

The reference knows only the definitions. With ``b = Z L u`` and ``V = inv(W) + Z L L' Z'``, a
linear model's deviance is ``log det V + n log r``, and Laplace's is ``-2 loglik + |u|^2 + log det
(I + L'Z'WZL)`` at the modes. Each is evaluated on a wide grid, and the best points are polished.
"""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import optimize, special, stats
from scipy.linalg import lapack

from cvkit.kit import Array
from sweep.harness import NoReference
from sweep.mixed_likelihoods import Likelihood

STRUCTURES = {
    "(1 | g)": [("g", ["one"])],
    "(z | g)": [("g", ["one", "z"])],
    "(z || g)": [("g", ["one"]), ("g", ["z"])],
    "(1 | g) + (1 | h)": [("g", ["one"]), ("h", ["one"])],
    "(1 | a/g)": [("a", ["one"]), ("g", ["one"])],
}


class Optimum(NamedTuple):
    """``effects`` is what the random effects add to each row."""

    deviance: float
    coefficients: Array
    effects: Array


class Dense:
    """``y ~ x`` with a random structure, as dense matrices on all rows of a frame."""

    def __init__(self, frame: pd.DataFrame, structure: str) -> None:
        self.X = fixed_design(frame)
        self.terms = [
            np.eye(frame[group].max() + 1)[frame[group]][:, :, None]
            * frame[columns].to_numpy()[:, None]
            for group, columns in STRUCTURES[structure]
        ]
        self.k = sum(term.shape[2] * (term.shape[2] + 1) // 2 for term in self.terms)

    def scaled(self, theta: Array) -> Array:
        """``Z L``, where ``sinh(theta) / 10`` fills each term's lower triangle."""
        entries, parts = list(np.sinh(np.clip(theta, -16, 16)) / 10), []
        for term in self.terms:
            if term.shape[2] == 1:
                parts.append(term[:, :, 0] * entries.pop(0))
            else:
                root = [[entries.pop(0), 0], [entries.pop(0), entries.pop(0)]]
                parts.append((term @ root).reshape(len(term), -1))
        return np.hstack(parts)

    def grid(self, widest: float) -> Array:
        """Evenly spread parameters. Only the entry below a root's diagonal needs both signs."""
        if self.k == 1:
            return np.linspace(0, widest, 30)[:, None]
        points = widest * stats.qmc.Halton(self.k, scramble=False).random(60 * self.k) ** 1.5
        if self.k == 3:
            points[::2, 1] *= -1
        return points

    def linear(self, theta: Array, y: Array, weights: Array, reml: bool) -> Optimum:
        """Penalised least squares by QR, on the rows of positive weight."""
        ZL, used = self.scaled(theta), weights > 0
        q, p, root = ZL.shape[1], self.X.shape[1], np.sqrt(weights / weights[used].mean())
        rows = (root[:, None] * np.column_stack([ZL, self.X, y]))[used]
        R: Any = np.linalg.qr(np.vstack([rows, np.eye(q, q + p + 1)]), mode="r")
        logs, freedom = 2 * np.log(abs(R.diagonal())), used.sum() - p * reml
        solution = np.linalg.solve(R[:-1, :-1], R[:-1, -1])
        deviance = logs[: q + p * reml].sum() + freedom * logs[-1]
        return Optimum(deviance, solution[q:], ZL @ solution[:q])

    def best_linear(self, y: Array, weights: Array, reml: bool) -> Optimum:
        def deviance(theta: Array) -> float:
            return self.linear(theta, y, weights, reml).deviance

        grid = self.grid(12 if self.k == 1 else 9)
        values = np.array([deviance(each) for each in grid])
        return self.linear(polished(deviance, grid[promising(grid, values)]), y, weights, reml)

    def modes(self, ZL: Array, fixed: Array, likelihood: Likelihood, free: int) -> Array:
        """Newton's method. The last ``free`` columns of ``ZL`` have no penalty."""
        penalty = np.append(np.ones(ZL.shape[1] - free), np.zeros(free))

        def objective(u: Array) -> float:
            return likelihood.deviance(fixed + ZL @ u) + penalty @ u**2

        eta = likelihood.saturated
        weights = likelihood.information(eta)
        u = np.linalg.solve(ZL.T * weights @ ZL + np.diag(penalty), (weights * (eta - fixed)) @ ZL)
        for _ in range(100):
            eta = fixed + ZL @ u
            score = likelihood.score(eta) @ ZL - penalty * u
            hessian = ZL.T * likelihood.curvature(eta) @ ZL + np.diag(penalty)
            step = np.linalg.solve(hessian, score)
            while abs(ZL @ step).max() > 0.5 and not objective(u + step) < objective(u):
                step /= 2
            u += step
            if abs(ZL @ step).max() < 1e-7:
                break
        return u

    def laplace(self, theta: Array, coefficients: Array, likelihood: Likelihood) -> Optimum:
        ZL, fixed = self.scaled(theta), self.X @ coefficients
        u = self.modes(ZL, fixed, likelihood, 0)
        eta = fixed + ZL @ u
        M = np.eye(len(u)) + ZL.T * likelihood.information(eta) @ ZL
        deviance = likelihood.deviance(eta) + u @ u + np.linalg.slogdet(M)[1]
        return Optimum(deviance, coefficients, ZL @ u)

    def guess(self, theta: Array, likelihood: Likelihood) -> Array:
        """The coefficients of the joint mode, which are near Laplace's."""
        joint, p = np.hstack([self.scaled(theta), self.X]), self.X.shape[1]
        return self.modes(joint, np.zeros(len(joint)), likelihood, p)[-p:]

    def best_laplace(self, likelihood: Likelihood) -> Optimum:
        k, thetas = self.k, self.grid(5.5)[:40]

        def deviance(point: Array) -> float:
            return self.laplace(point[:k], point[k:], likelihood).deviance

        try:
            grid = np.array([np.append(each, self.guess(each, likelihood)) for each in thetas])
            values = np.array([deviance(each) for each in grid])
            point = polished(deviance, grid[promising(grid[:, :k], values)[:2]])
        except np.linalg.LinAlgError:
            raise NoReference from None
        return self.laplace(point[:k], point[k:], likelihood)

    def pql(self, likelihood: Likelihood, longest: float = np.inf) -> tuple[Array, Array]:
        """The linear predictor without and with the effects, where MASS's path ends.

        If it overshoots a count beyond recovery, it starts again with steps of ``longest`` one.
        """
        train = likelihood.weights > 0
        eta = self.X @ self.modes(self.X, np.zeros(len(train)), likelihood, 2)
        for _ in range(10 if longest == np.inf else 100):
            weights = likelihood.information(eta)
            if not 0 < weights[train].min() <= weights.max() < 1e20:
                raise NoReference  # the weights are beyond the reference's own digits
            working = np.where(train, eta + likelihood.score(eta) / weights, 0)
            best = self.best_linear(working, weights, reml=False)
            last, fixed = eta, self.X @ best.coefficients
            eta = fixed + best.effects
            if ((eta - last)[train] ** 2).sum() < 1e-6 * (eta[train] ** 2).sum():
                break
            if likelihood.link == "Log" and longest == np.inf and eta[train].max() > 210:
                return self.pql(likelihood, longest=1.0)
            eta = last + np.clip(eta - last, -longest, longest)
        return fixed, fixed + best.effects


class ManyIntercepts(Dense):
    """``(1 | g)`` by group sums, for more groups than dense matrices could bear."""

    def __init__(self, frame: pd.DataFrame) -> None:
        self.X, self.g, self.k = fixed_design(frame), frame.g.to_numpy(), 1

    def linear(self, theta: Array, y: Array, weights: Array, reml: bool) -> Optimum:
        g, variance, used = self.g, (np.sinh(theta[0]) / 10) ** 2, weights > 0
        weights, joined = weights / weights[used].mean(), np.column_stack([self.X, y])
        totals = np.bincount(g, weights)
        sums = np.column_stack([np.bincount(g, weights * each) for each in joined.T])
        means = sums / np.where(totals > 0, totals, 1)[:, None]
        within = np.sqrt(weights)[:, None] * (joined - means[g])
        between = np.sqrt(totals / (1 + variance * totals))[:, None] * means
        R: Any = np.linalg.qr(np.vstack([within, between]), mode="r")
        logs, freedom = 2 * np.log(abs(R.diagonal())), used.sum() - 2 * reml
        deviance = np.log1p(variance * totals).sum() + reml * logs[:2].sum() + freedom * logs[2]
        coefficients = np.linalg.solve(R[:2, :2], R[:2, 2])
        effects = means @ np.append(-coefficients, 1) * (1 - 1 / (1 + variance * totals))
        return Optimum(deviance, coefficients, effects[g])

    def guess(self, theta: Array, likelihood: Likelihood) -> Array:
        weights = likelihood.information(likelihood.saturated)
        relative = np.arcsinh(np.sinh(theta) * np.sqrt(weights[weights > 0].mean()))
        return self.linear(relative, likelihood.saturated, weights, False).coefficients

    def laplace(self, theta: Array, coefficients: Array, likelihood: Likelihood) -> Optimum:
        g, sd, fixed = self.g, np.sinh(min(abs(theta[0]), 16)) / 10, self.X @ coefficients
        u = np.zeros(g.max() + 1)
        for count in range(100):
            eta = fixed + sd * u[g]
            curvature = 1 + sd**2 * np.bincount(g, likelihood.curvature(eta))
            step = (sd * np.bincount(g, likelihood.score(eta)) - u) / curvature
            if abs(sd * step).max() < 1e-10:
                break
            u += step / np.maximum(1, abs(sd * step) * (1 + count / 10))  # shrinking, so no cycles
        M = 1 + sd**2 * np.bincount(g, likelihood.information(eta))
        return Optimum(likelihood.deviance(eta) + u @ u + np.log(M).sum(), coefficients, sd * u[g])


class Serial(Dense):
    """Errors of one ``g`` have the correlation ``phi ** abs(s - t)``, with dense ``V`` and ML.

    The last parameter is the ``arctanh`` of the correlation at the shortest gap. It takes a sign,
    which a gap of an even number of steps loses.
    """

    def __init__(self, frame: pd.DataFrame, structure: str) -> None:
        super().__init__(frame, structure)
        g, t = frame.g.to_numpy(), frame.t.to_numpy()
        self.pairs = first, second = np.nonzero(g[:, None] == g)
        self.gaps = abs(t[first] - t[second])
        self.shortest = self.gaps[self.gaps > 0].min()

    def best_linear(self, y: Array, weights: Array, reml: bool) -> Optimum:
        """Each sign of the correlation has a search of its own."""
        if weights.max() > 1e9 * weights[weights > 0].min():
            raise NoReference  # a dense V would keep too few digits

        def deviance(theta: Array) -> float:
            return self.linear(theta, y, weights, reml).deviance

        thetas, starts = np.linspace(0.5, 5, 10 if self.k == 1 else 4), []
        for sizes in ([-0.15, -0.5, -1], [0.15, 0.5, 0.85, 1.3, 2]):
            grid = np.array(list(itertools.product(*[thetas] * self.k, sizes)))
            starts += list(grid[promising(grid, np.array([deviance(each) for each in grid]))[:2]])
        return self.linear(polished(deviance, np.array(starts)), y, weights, reml)

    def linear(self, theta: Array, y: Array, weights: Array, reml: bool) -> Optimum:
        ZL, used, nearest = self.scaled(theta[:-1]), weights > 0, np.tanh(np.clip(theta[-1], -7, 7))
        phi, R = np.sign(nearest) * abs(nearest) ** (1 / self.shortest), np.zeros((len(y), len(y)))
        R[self.pairs] = phi**self.gaps
        deviations = np.sqrt(weights[used].mean() / weights[used])
        errors = R[used][:, used] * np.outer(deviations, deviations)
        try:
            root = np.linalg.cholesky(errors + ZL[used] @ ZL[used].T)
        except np.linalg.LinAlgError:  # a variance so large that the errors are lost to rounding
            return Optimum(1e10, np.full(2, np.nan), np.full(len(y), np.nan))
        rows = lapack.dtrtrs(root, np.column_stack([self.X, y])[used], lower=True)[0]
        coefficients = np.linalg.lstsq(rows[:, :-1], rows[:, -1])[0]
        residuals = rows[:, -1] - rows[:, :-1] @ coefficients
        deviance = 2 * np.log(root.diagonal()).sum() + used.sum() * np.log(residuals @ residuals)
        u = lapack.dtrtrs(root.T, residuals)[0] @ ZL[used]
        return Optimum(deviance, coefficients, ZL @ u)


def fixed_design(frame: pd.DataFrame) -> Array:
    return np.column_stack([frame.one, (frame.x - frame.x.mean()) / frame.x.std()])


def reference_for(frame: pd.DataFrame, structure: str) -> Dense:
    many = structure == "(1 | g)" and frame.g.max() > 30
    return ManyIntercepts(frame) if many else Dense(frame, structure)


class LogLinked(NamedTuple):
    """``y ~ x + (1 | g)`` for a Poisson, negative-binomial or gamma response, on training rows.

    ``W`` is the design of an extra zero's logit, and may have no columns. A point holds the SD,
    the root of the dispersion, the two coefficients, and those of ``W``.
    """

    family: str
    y: Array
    g: Array
    X: Array
    W: Array
    groups: int

    def rows(self, eta: Array, dispersion: float, logit: Array) -> tuple[Array, Array, Array]:
        """Each row's log-likelihood, and its first and second derivatives."""
        y, mean, size = self.y, np.exp(eta), 1 / dispersion
        if self.family == "gamma":
            value = size * (np.log(size * y) - eta - y / mean) - np.log(y) - special.gammaln(size)
            return value, size * (y / mean - 1), -size * y / mean
        if self.family == "poisson":
            value, first, second = y * eta - mean - special.gammaln(y + 1), y - mean, -mean
        else:
            ways = -special.betaln(size, y + 1) - np.log(size + y)
            value = ways + y * np.log(mean / (size + mean)) - size * np.log1p(mean / size)
            first = size * (y - mean) / (size + mean)
            second = -size * mean * (size + y) / (size + mean) ** 2
        if not self.W.size:
            return value, first, second
        counted = special.expit(-logit) * np.exp(value)
        whole = counted + special.expit(logit)
        share = np.where(y == 0, counted / whole, 1)
        value = np.where(y == 0, np.log(whole), value + special.log_expit(-logit))
        return value, share * first, share * (second + first**2) - (share * first) ** 2

    def laplace(self, point: Array) -> Optimum:
        """Each group's mode is the best point of a grid, polished by Newton's method."""
        sd, dispersion, g = abs(point[0]), point[1] ** 2 + 1e-6, self.g
        fixed, logit, members = self.X @ point[2:4], self.W @ point[4:], np.eye(self.groups)[g]
        grid = np.linspace(-6, 6, 61 if self.W.size else 7)[:, None]
        values = self.rows(fixed + sd * grid, dispersion, logit)[0] @ members - grid**2 / 2
        u = grid[values.argmax(axis=0), 0]
        for count in range(50):
            value, first, second = self.rows(fixed + sd * u[g], dispersion, logit)
            M = 1 - sd**2 * second @ members
            step = (sd * first @ members - u) / np.maximum(M, 0.05)
            if not abs(step).max() > 1e-10:
                break
            u = u + step / np.maximum(1, abs(sd * step) * (1 + count / 10))
        deviance = u @ u - 2 * value.sum() + np.log(M).sum()
        return Optimum(deviance if np.isfinite(deviance) else 1e10, point[2:4], sd * u)

    def best(self) -> Optimum:
        positive = self.y > 0
        line = np.linalg.lstsq(self.X[positive], np.log(self.y[positive]))[0]
        starts = [
            np.concatenate([[sd, root], line, [logit, 0][: self.W.shape[1]]])
            for sd, root, logit in [(0.3, 0.7, -1.0), (2.0, 0.3, -2.5)]
        ]
        with np.errstate(all="ignore"):
            point = polished(lambda at: self.laplace(at).deviance, np.array(starts))
            if (abs(point[5:]) > 1000).any():
                raise NoReference  # the inflation has become a step, so there is no maximum
            slopes = optimize.approx_fprime(point, lambda at: self.laplace(at).deviance, 1e-6)
            if self.W.size and abs(slopes).max() > 1:
                raise NoReference  # it ended where the deviance jumps between modes, at no optimum
            return self.laplace(point)


def promising(grid: Array, values: Array) -> Array:
    """The places of the four lowest points that are no higher than their nearest neighbours."""
    nearest = np.linalg.norm(grid[:, None] - grid, axis=2).argsort(axis=1)[:, : 3 * grid.shape[1]]
    places = np.flatnonzero(values <= values[nearest].min(axis=1))
    if not len(places):
        raise NoReference
    return places[values[places].argsort()[:4]]


def polished(deviance: Callable[[Array], float], starts: Array) -> Array:
    # A small shift leaves the stationary point that a variance of zero always is.
    fits = [optimize.minimize(deviance, each + 0.02, jac="3-point", tol=1e-6) for each in starts]
    return min(fits, key=lambda fit: fit.fun).x
