"""Random clustered data for the mixed models' trials."""

import numpy as np
import pandas as pd
from scipy import signal

from sweep.mixed_likelihoods import TAILS

Generator = np.random.Generator


def clustered(rng: Generator, groups: int, largest: int = 7) -> pd.DataFrame:
    """Groups with a signal ``eta``, whose slope on ``x`` often changes sign within them."""
    sizes = rng.integers(1, largest + 1, groups) if rng.random() < 0.5 else np.full(groups, 4)
    g = np.arange(groups).repeat(np.maximum(sizes, np.arange(groups) % 2 * 3))
    n, between = len(g), rng.normal(size=groups)
    if rng.random() < 0.2:
        between[0] *= 6
    within, z, h = (
        rng.normal(size=n) * rng.choice([0.1, 0.3, 1]),
        rng.normal(size=n),
        rng.permutation(n) % 5,
    )
    slope = rng.choice([1, -0.5, -1.5, -3])
    sd = rng.choice([0, 0.3, 1], 4)
    eta = between[g] + slope * within + sd[0] * rng.normal(size=groups)[g]
    others = sd[1] * rng.normal(size=groups)[g] * z + sd[2] * rng.normal(size=5)[h]
    others += sd[3] * rng.normal(size=groups)[g // 3]
    x = (between[g] + within + rng.choice([0, 2000])) * rng.choice([1e-6, 1, 1e6])
    columns = {"g": g, "a": g // 3, "h": h, "x": x, "z": z, "eta": eta, "others": others / 2}
    return pd.DataFrame(columns).assign(one=1.0)


def normal(rng: Generator, groups: int, structure: str, largest: int = 7) -> pd.DataFrame:
    frame = clustered(rng, groups, largest)
    weights = np.exp(rng.normal(size=len(frame)) * rng.choice([0, 0, 0.5, 2]))
    errors = rng.normal(size=len(frame)) * rng.choice([0.02, 0.2, 0.5, 1]) / np.sqrt(weights)
    y = frame.eta + (structure != "(1 | g)") * frame.others + errors + rng.choice([0, 1e4])
    return frame.assign(y=y * rng.choice([1e-8, 1, 1e8]), w=weights * rng.choice([1e-9, 1, 1e9]))


def discrete(rng: Generator, groups: int, structure: str, link: str) -> pd.DataFrame:
    frame = clustered(rng, groups)
    eta = (frame.eta + (structure != "(1 | g)") * frame.others).clip(-5, 5).to_numpy()
    if link == "Log":
        return frame.assign(y=rng.poisson(np.exp(eta + rng.choice([0, 2, 6, 13]))) * 1.0, w=1.0)
    trials = np.full(len(eta), rng.choice([2, 10, 10_000]))
    probabilities = np.exp(TAILS[link](eta if link == "Logit" else eta / 2)[0])
    return frame.assign(y=rng.binomial(trials, probabilities) / trials, w=trials * 1.0)


def series(rng: Generator, structure: str, link: str) -> pd.DataFrame:
    """Shuffled rows with serially correlated noise, at times ``t`` that may have gaps."""
    frame, phi = clustered(rng, rng.choice([12, 18]), largest=9), rng.choice([-0.6, 0, 0.5, 0.9])
    steps = np.cumsum(rng.choice([[1, 1, 1], [1, 1, 3], [2, 3, 5]][rng.integers(3)], len(frame)))
    noise = signal.lfilter([np.sqrt(1 - phi**2)], [1, -phi], rng.normal(size=steps[-1] + 1))[steps]
    eta = ((frame.eta + (structure != "(1 | g)") * frame.others + noise) / 2).clip(-3, 3)
    if link == "Log":
        frame = frame.assign(y=rng.poisson(np.exp(eta + 2)) * 1.0, w=1.0)
    else:
        frame = frame.assign(y=rng.binomial(20, np.exp(TAILS[link](eta)[0])) / 20, w=20.0)
    frame["t"] = steps * rng.choice([1, 1, 2, 7])
    return frame.sample(frac=1, random_state=rng).reset_index(drop=True)
