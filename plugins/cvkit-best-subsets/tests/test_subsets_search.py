"""Branch and bound against exhaustive enumeration, on generated designs."""

import itertools
import signal
import sys

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import cvkit
from cvkit_best_subsets.candidates import by_column, by_term
from cvkit_best_subsets.kernels import tree
from cvkit_best_subsets.problem import Problem

PENALTIES = ["bic", "aic", "cp", "adjr2", 0.3, 9.0]
TROUBLES = [
    "weights", "zero weights", "correlated", "suppressor", "near", "copy", "sum", "constant",
    "scales", "offsets", "no intercept", "few rows", "precise", "noise",
]  # fmt: skip


def generate(seed, troubles, by):
    rng = np.random.default_rng(seed)
    count = rng.integers(4, 9)
    widths = rng.choice([1, 1, 2, 3], count) if by == "term" else np.ones(count, int)
    p = widths.sum()
    n = rng.integers(5, p + 4) if "few rows" in troubles else rng.integers(p + 6, 120)
    X = rng.normal(size=(n, p))
    if "correlated" in troubles:
        X = 0.15 * X + rng.normal(size=(n, 2)) @ rng.normal(size=(2, p))
    effects = rng.normal(size=p) * rng.choice([0, 0.2, 1], p) * ("noise" not in troubles)
    a, b, c, d = rng.permutation(p)[:4]
    if "suppressor" in troubles:
        X[:, a] = X[:, c] + 0.03 * X[:, a]
        effects[[a, c]] = 30, -30
    if "near" in troubles:
        X[:, b] = X[:, d] + 10.0 ** -rng.integers(3, 6) * X[:, b]
    if "copy" in troubles:
        X[:, d] = -2.54 * X[:, a]
    if "sum" in troubles:
        X[:, c] = X[:, a] + X[:, b]
    y = X @ effects + rng.normal(size=n) * (1e-4 if "precise" in troubles else 1)
    intercept = "no intercept" not in troubles
    if "constant" in troubles:
        X[:, rng.integers(p)] = rng.choice([0, 0.1])
    if "offsets" in troubles and intercept:
        X, y = X + 1e3 * rng.normal(size=p), y + 1e3
    if "scales" in troubles:
        X, y = X * 10.0 ** rng.integers(-8, 9, p), y * 10.0 ** rng.integers(-8, 9)
    weights = rng.lognormal(size=n) if {"weights", "zero weights"} & troubles else None
    if "zero weights" in troubles:
        weights[0] = 0

    factors = []
    for i in range(count):
        margins = [f for f in factors if by == "term" and rng.random() < 0.2]
        factors.append(frozenset({f"v{i}"}).union(*margins))
    columns = np.split(np.arange(p), np.cumsum(widths)[:-1])
    terms = [
        cvkit.Term(":".join(sorted(f)), f, tuple(own))
        for f, own in zip(factors, columns, strict=True)
    ]
    names = [f"c{j}" for j in range(p)]
    if intercept:
        X = np.column_stack([X, np.ones(n)])
        names.append("Intercept")
        terms.append(cvkit.Term("Intercept", frozenset(), (p,)))
    return cvkit.Design(X, names, terms, y, weights, least_squares=True)


def least_squares(design, columns):
    """The RSS and the rank, straight from the rows."""
    weights = np.ones(len(design.response)) if design.weights is None else design.weights
    joined = np.column_stack([design.matrix[:, columns], design.response])
    intercept = design.intercept is not None
    if intercept:
        joined = joined - joined[0]
        joined -= np.average(joined, axis=0, weights=weights)
    joined *= np.sqrt(weights)[:, None]
    X, y = joined[:, :-1], joined[:, -1]
    U, s, _ = np.linalg.svd(X / np.maximum(np.linalg.norm(X, axis=0), 1e-300), full_matrices=False)
    U = U[:, s > 1e-9]
    return np.sum((y - U @ (U.T @ y)) ** 2), U.shape[1] + intercept


def enumerate_scores(design, by, penalty, keep, max_size):
    """The textbook score of every allowed model, by the names of its terms."""
    terms = [term for term in design.terms if term.factors]
    n = len(design.response) if design.weights is None else np.count_nonzero(design.weights)
    rss_all, rank_all = least_squares(design, [c for term in terms for c in term.columns])
    scores = {}
    for size in range(min(len(terms), max_size or 99) + 1):
        for chosen in itertools.combinations(terms, size):
            names = frozenset(term.name for term in chosen)
            margins = {t.name for t in terms if any(t.factors < c.factors for c in chosen)}
            if not names >= margins | set(keep):
                continue
            rss, rank = least_squares(design, [c for term in chosen for c in term.columns])
            if rank >= n:
                continue
            if by == "column" and keep:
                kept = [t.columns[0] for t in terms if t.name in keep]
                independent = rank - least_squares(design, kept)[1] == size - len(keep)
            else:
                independent = by == "term" or rank - (design.intercept is not None) == size
            if not independent:
                continue
            if penalty == "cp":
                scores[names] = rss / rss_all * (n - rank_all) + 2 * rank
            elif penalty == "adjr2":
                scores[names] = n * np.log(rss / (n - rank))
            else:
                cost = {"bic": np.log(n), "aic": 2}.get(penalty, penalty)
                scores[names] = n * np.log(rss) + cost * rank
    return scores


def solve(design, by="column", penalty="bic", keep=(), max_size=None, each_size=False):
    candidates = (by_term if by == "term" else by_column)(design, keep)
    subsets = Problem("OLS", design, candidates, by).solve(penalty, max_size, each_size)
    owner = {term.columns[0]: term.name for term in design.terms}
    return [frozenset(owner[candidates.columns[m][0]] for m in each.members) for each in subsets]


@pytest.mark.filterwarnings("ignore::cvkit.CVWarning")
@pytest.mark.parametrize("by", ["column", "term"])
@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(
    seed=st.integers(0, 2**32),
    troubles=st.sets(st.sampled_from(TROUBLES), max_size=5),
    penalty=st.sampled_from(PENALTIES),
    keeping=st.booleans(),
    max_size=st.none() | st.integers(1, 5),
)
def test_search_equals_enumeration(by, seed, troubles, penalty, keeping, max_size):
    assume(not (penalty == "cp" and "few rows" in troubles))
    design = generate(seed, troubles, by)
    keep = [design.terms[seed % 4].name] if keeping else []
    scores = enumerate_scores(design, by, penalty, keep, max_size)
    assume(scores)

    (best,) = solve(design, by, penalty, keep, max_size)
    assert scores[best] == pytest.approx(min(scores.values()), abs=1e-5, rel=1e-9)
    each_size = solve(design, by, penalty, keep, max_size, each_size=True)
    assert [len(names) for names in each_size] == sorted({len(names) for names in scores})
    for names in each_size:
        least = min(score for other, score in scores.items() if len(other) == len(names))
        assert scores[names] == pytest.approx(least, abs=1e-5, rel=1e-9)


def plain(X, y):
    names = [f"x{j}" for j in range(X.shape[1])]
    terms = [cvkit.Term(name, frozenset({name}), (j + 1,)) for j, name in enumerate(names)]
    terms.append(cvkit.Term("Intercept", frozenset(), (0,)))
    matrix = np.column_stack([np.ones(len(X)), X])
    return cvkit.Design(matrix, ["Intercept", *names], terms, y, least_squares=True)


def every_rss(X, y):
    """The RSS of all subsets at once, by sweeping. Bit j of the index stands for column j."""
    products = np.cov(np.column_stack([X, y]).T)[None]
    for _ in range(X.shape[1]):
        rest, first = products[:, 1:, 1:], products[:, 1:, :1]
        products = np.concatenate([rest, rest - first * first.mT / products[:, :1, :1]])
    return products.ravel()


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(seed=st.integers(0, 2**32), n=st.sampled_from([24, 60, 1000]), shared=st.floats(0, 4))
def test_deep_trees_equal_enumeration(seed, n, shared):
    rng, p = np.random.default_rng(seed), 17
    X = rng.normal(size=(n, p)) + shared * rng.normal(size=(n, 3)) @ rng.normal(size=(3, p))
    y = X @ rng.normal(size=p) * 2 / np.sqrt(n) + rng.normal(size=n)
    rss, sizes = every_rss(X, y), np.bitwise_count(np.arange(2**p))

    def index(names):
        return sum(2 ** int(name[1:]) for name in names)

    for cost in (1.0, 2.0, np.log(n)):
        (best,) = solve(plain(X, y), penalty=cost)
        assert index(best) == np.argmin(n * np.log(rss) + cost * sizes)
    for size, names in enumerate(solve(plain(X, y), each_size=True)):
        assert index(names) == np.argmin(np.where(sizes == size, rss, np.inf))


@pytest.mark.parametrize("by", ["column", "term"])
def test_ties_go_to_earlier_candidates(by):
    for seed in range(20):
        a, b, other, noise = np.random.default_rng(seed).normal(size=(4, 60))
        X = np.column_stack([a + b, 3 * a, b, a, other])
        assert solve(plain(X, 5 * a - 4 * b + noise), by, penalty=20.0) == [{"x0", "x1"}]


def test_an_exact_fit_takes_the_fewest_columns():
    X = np.random.default_rng(0).normal(size=(80, 45))
    for penalty in PENALTIES:
        assert solve(plain(X, 1 + X[:, 7] - 1e-3 * X[:, 30]), penalty=penalty) == [{"x7", "x30"}]
        assert solve(plain(X, np.full(80, 0.1)), penalty=penalty) == [set()]
    assert len(solve(plain(X, X[:, 7] + X[:, 30]), each_size=True)) == 46


def test_a_small_max_size_lifts_the_limit_on_candidates():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(40, 150))
    y = X[:, [3, 77, 149]].sum(axis=1) + 0.1 * rng.normal(size=40)
    assert solve(plain(X, y), max_size=3) == [{"x3", "x77", "x149"}]


def test_pausing_changes_nothing(monkeypatch):
    design = generate(5, {"correlated", "sum"}, "term")
    whole = solve(design, "term", each_size=True)
    monkeypatch.setattr(tree, "_CELLS_PER_CALL", 1)
    assert solve(design, "term", each_size=True) == whole


@pytest.mark.skipif(sys.platform == "win32", reason="needs an interval timer")
def test_a_long_search_can_be_interrupted():
    rng = np.random.default_rng(2)
    endless = plain(rng.normal(size=(110, 100)), rng.normal(size=110))
    solve(endless, max_size=1)  # so that the signal does not arrive during compilation
    handler = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.2)
        with pytest.raises(KeyboardInterrupt):
            solve(endless, penalty="aic")
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, handler)
