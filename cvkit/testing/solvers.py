"""Checks of a fast path, and of workers."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import joblib
import numpy as np
import pandas as pd

from cvkit.common.arrays import blocks
from cvkit.contract.description import Effects
from cvkit.contract.folds import Folds, Windows
from cvkit.contract.solver import FoldSolver, Solution
from cvkit.contract.units import Groups, Units
from cvkit.fitting.fold_loop import FoldLoop, held_out
from cvkit.fitting.on_rows import FitOptions, ModelOnRows
from cvkit.fitting.refitting import Refitter
from cvkit.fitting.shipping import pack, unpack
from cvkit.fitting.solvers import fast_solver
from cvkit.testing.trial import Trial


def equals_refitting(trial: Trial) -> Iterator[str]:
    if (solver := fast_solver(trial.whole)) is None:
        return
    declined = [
        solver.solve(trial.folds.batch(part)).declined for part in _batches(solver, trial.folds, 5)
    ]
    if all(each is not None and each.all() for each in declined):
        yield "it declines every one of five folds"
    for on, folds in _cases(trial, solver.takes_counts):
        if (own := solver if on is trial.whole else fast_solver(on)) is not None:
            yield from _against_refits(trial, own, on, folds)


def _batches(solver: FoldSolver, folds: Folds, size: int) -> Iterator[slice]:
    return blocks(len(folds), 1, min(size, solver.batch_size(folds)))


def _cases(trial: Trial, takes_counts: bool) -> Iterator[tuple[ModelOnRows, Folds]]:
    """Each kind of split that a solver must take."""
    model, folds, n, whole = trial.model, trial.folds, trial.model.n, trial.whole
    tests = list(folds)
    yield whole, folds
    yield whole, Folds.from_tests(n, list(trial.shuffled[:4, None]))
    yield (
        whole,
        Folds.from_tests(n, tests[:2], [np.setdiff1d(folds.train(j), tests[-1]) for j in (0, 1)]),
    )
    inner = trial.on(folds.train(0))
    yield inner, Folds.from_codes(np.arange(len(inner.positions)) % 5).batch(slice(2))
    for name in model.data.columns.intersection(list(model.info.groups[:1])):
        codes, labels = pd.factorize(model.data[name])
        clusters = Groups(codes, labels, name)
        by_clusters = replace(
            whole, units=Units(clusters), options=FitOptions(effects=Effects(False))
        )
        yield by_clusters, Folds.from_codes(clusters.codes).batch(slice(4))
    if takes_counts:
        draws = [np.r_[folds.train(j), folds.train(j)[::3]] for j in range(3)]
        yield whole, Folds.resampled(n, len(draws), draws.__getitem__)
        starts, stops = np.array([0, n // 10]), np.array([n * 8 // 10, n * 9 // 10])
        later = [trial.shuffled[stop : stop + n // 10] for stop in stops]
        yield whole, Folds.from_tests(n, later, Windows(trial.shuffled, starts, stops))


def _against_refits(
    trial: Trial, solver: FoldSolver, on: ModelOnRows, folds: Folds
) -> Iterator[str]:
    refits = [Refitter(on).solve(folds.batch(slice(j, j + 1))) for j in range(len(folds))]
    for size in {min(size, solver.batch_size(folds)) for size in (1, 2, len(folds))}:
        for splits in _batches(solver, folds, size):
            batch = folds.batch(splits)
            solution = solver.solve(batch)
            for j, refit in enumerate(refits[splits]):
                if solution.declined is None or not solution.declined[j]:
                    where = f"with batches of {size}, split {splits.start + j}'s"
                    for what, got, want in _figures(trial, on, solver, solution, refit, batch, j):
                        yield from trial.gap(
                            got, want, f"{where} {what}", 1e-4 * (what == "coefficients")
                        )


def _figures(
    trial: Trial,
    on: ModelOnRows,
    solver: FoldSolver,
    solution: Solution,
    refit: Solution,
    batch: Folds,
    j: int,
) -> Iterator[tuple[str, Any, Any]]:
    """What one split's solution says, beside what its refit says."""
    every, needs_all = slice(0, batch.n), batch.trains is None or batch.repeats_rows
    for kind in trial.kinds:
        want = held_out(refit, batch.batch(slice(j, j + 1)), kind)
        yield f"held-out {kind}", held_out(solution, batch, kind)[batch.owner == j], want
        if needs_all:
            yield (
                f"{kind} on all rows",
                solution.predict(kind, every)[j],
                refit.predict(kind, every)[0],
            )
    if solution.squared_error is not None and batch.trains is None:
        errors = trial.model.response.values[on.positions] - refit.predict("mean", every)[0]
        yield "squared error", solution.squared_error(None)[j], np.mean(errors**2)
    if solution.coefficients is not None and refit.coefficients is not None:
        ours = solution.coefficients()[j]
        theirs = pd.Series(refit.coefficients()[0], dtype=float).dropna()
        named = (
            pd.Series(ours, solver.coefficient_names)
            if isinstance(ours, np.ndarray)
            else pd.Series(ours)
        )
        if len(shared := theirs.index.intersection(named.index)):
            yield "coefficients", named[shared], theirs[shared]


def worker(trial: Trial) -> Iterator[str]:
    kind, folds = trial.kinds[0], trial.folds.batch(slice(2))
    loop = FoldLoop.of(trial.whole, (kind,))
    for each in [replace(loop, fast=None), *([loop] if loop.fast else [])]:
        [there] = joblib.Parallel(2, backend="loky")(
            [joblib.delayed(_run_pickled)(pack(each), folds)]
        )
        here = each.run(folds).predictions[kind]
        yield from trial.gap(there.predictions[kind], here, f"the worker's {kind}")


def _run_pickled(loop: bytes, folds: Folds) -> Any:
    return unpack(loop).run(folds)
