"""The promises of the hook specifications, as checks that a plugin's tests can run."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import joblib
import numpy as np
import pandas as pd

from cvkit.common.arrays import Array, blocks
from cvkit.common.frames import as_floats, as_frame
from cvkit.common.notes import collecting
from cvkit.contract.folds import Folds
from cvkit.contract.protocols import FoldSolver, Kind
from cvkit.fitting.fold_loop import Job, held_out
from cvkit.fitting.refitting import Refitter, predict
from cvkit.fitting.shipping import pack, unpack
from cvkit.fitting.training import Setting, Training
from cvkit.models.claimed import Subject
from cvkit.running.candidate import fast_solver
from cvkit.splitting.columns import Groups

__all__ = ["BrokenPromise", "check_model"]


class BrokenPromise(AssertionError):
    """A plugin failed a check of `check_model`. The message says which promise it broke."""


def check_model(
    model: Any,
    data: Any = None,
    *,
    response: Any = None,
    plugin: str | None = None,
    rtol: float = 1e-6,
) -> None:
    """Check that the plugin that owns a model keeps every promise of the hooks.

    Use a model of some dozens or hundreds of rows, whose fit involves no chance.

    Args:
        model: As for `cvkit.cv`.
        data: As for `cvkit.cv`.
        response: As for `cvkit.cv`.
        plugin: As for `cvkit.cv`.
        rtol: How closely two routes to a prediction must agree, relative to the largest one.

    Raises:
        BrokenPromise: At the first promise that is broken.
    """
    with collecting():
        subject = Subject.of(model, None if data is None else as_frame(data), response, (), plugin)
        checks = _Checks(subject.prepared(), rtol)
        for promise, check in [
            ("Refitting and predicting leave their inputs unchanged", checks.inputs),
            ("Probabilities are not negative and sum to one", checks.probabilities),
            ("Refitting all rows reproduces the fit", checks.all_rows),
            ("Predictions do not depend on the order of the rows", checks.order),
            ("A row's prediction does not depend on other rows", checks.other_rows),
            ("Predictions do not read the response", checks.response),
            ("The fast solver gives what refitting gives", checks.solver),
            ("The model survives a worker process", checks.worker),
        ]:
            try:
                evidence = next(check(), None)
            except Exception as error:
                raise BrokenPromise(f"{promise}: the check raised {error!r}.") from error
            if evidence is not None:
                raise BrokenPromise(
                    f"{promise}: but in the plugin {subject.binding.name!r}, {evidence}."
                )


class _Checks:
    """Each check yields evidence of a broken promise."""

    def __init__(self, subject: Subject, rtol: float) -> None:
        self._subject, self._rtol = subject, rtol
        self._whole = Training(subject, Setting(), None, subject.info.formula)
        self._kinds = subject.response.kinds
        self._shuffled = np.random.default_rng(0).permutation(subject.n)
        self._folds = Folds.from_codes(self._shuffled % min(5, subject.n))

    def _gap(self, got: Any, want: Any, what: str, rtol: float | None = None) -> Iterator[str]:
        got, want = as_floats(got), as_floats(want)
        if got.shape != want.shape:
            yield f"{what} has shape {got.shape}, not {want.shape}"
            return
        size = abs(want[np.isfinite(want)]).max(initial=0)
        if not np.allclose(got, want, 0, (rtol or self._rtol) * size):
            yield f"{what} differs by up to {abs(got - want).max():.3g}"

    def _predict(self, frame: pd.DataFrame, kind: Kind, edited: tuple[str, ...] = ()) -> Array:
        fit = self._whole.fit()
        return as_floats(self._subject.binding.predict(fit, frame, kind, edited=edited))

    def inputs(self) -> Iterator[str]:
        subject, kind = self._subject, self._kinds[0]
        before, template = self._predict(subject.data.copy(), kind), _fingerprint(subject.template)
        frame = subject.data.take(self._folds.train(0))
        untouched = frame.copy()
        fit = subject.binding.refit(subject.template, frame, subject.info.formula)
        subject.binding.predict(fit, frame, kind)
        if not frame.equals(untouched):
            yield "the frame was changed"
        if _fingerprint(subject.template) != template:
            yield "the model was changed"
        yield from self._gap(
            self._predict(subject.data.copy(), kind), before, "the model's prediction"
        )

    def probabilities(self) -> Iterator[str]:
        if "probability" in self._kinds:
            for training in (self._whole, replace(self._whole, rows=self._folds.train(0))):
                chances = predict(training, "probability")
                if not chances.min() >= 0:
                    yield f"a probability is {chances.min():.3g}"
                yield from self._gap(chances.sum(axis=1), np.ones(len(chances)), "their sum", 1e-6)

    def all_rows(self) -> Iterator[str]:
        subject = self._subject
        refitted = replace(self._whole, rows=np.arange(subject.n))
        for kind in self._kinds:
            yield from self._gap(predict(refitted, kind), predict(self._whole, kind), f"the {kind}")
        if subject.info.standalone is not None:
            ours, theirs = (
                refitted.estimates(),
                subject.binding.estimates(subject.info.standalone()),
            )
            if ours is not None and theirs is not None:
                # The user's own fit has only its optimiser's accuracy.
                values = (pd.Series(each.coefficients) for each in (ours, theirs))
                yield from self._gap(*values, "a coefficient", max(self._rtol, 1e-2))  # type: ignore[call-arg]

    def _on_subsets(self, subsets: list[Array]) -> Iterator[str]:
        data = self._subject.data
        for kind in self._kinds:
            every = self._predict(data.copy(), kind)
            for rows in subsets:
                mixed = every.copy()
                mixed[rows] = self._predict(data.take(rows), kind)
                yield from self._gap(mixed, every, f"the {kind}")

    def order(self) -> Iterator[str]:
        return self._on_subsets([self._shuffled])

    def other_rows(self) -> Iterator[str]:
        return self._on_subsets([self._folds.test(0), *self._shuffled[:3, None]])

    def response(self) -> Iterator[str]:
        subject, data = self._subject, self._subject.data
        labels = pd.Series(subject.response.labels).astype(object)
        for column in data.columns:
            if column == subject.response.name or data[column].astype(object).equals(labels):
                scrambled = data.copy()
                scrambled[column] = data[column].array.take(self._shuffled)
                for kind in {"mean", "probability"}.intersection(self._kinds):
                    got = self._predict(scrambled, kind, (column,))  # type: ignore[arg-type]
                    yield from self._gap(got, self._predict(data.copy(), kind), f"the {kind}")  # type: ignore[arg-type]

    def solver(self) -> Iterator[str]:
        n, data = self._subject.n, self._subject.data
        tests = list(self._folds)
        singles = Folds.from_tests(n, list(self._shuffled[:4, None]))
        gapped = Folds.from_tests(
            n, tests[:2], [np.setdiff1d(self._folds.train(j), tests[-1]) for j in (0, 1)]
        )
        trials = [(self._whole, each) for each in (self._folds, singles, gapped)]
        inner = replace(self._whole, rows=self._folds.train(0))
        trials.append(
            (inner, Folds.from_codes(np.arange(len(inner.positions)) % 5).batch(slice(2)))
        )
        for name in set(self._subject.info.groups[:1]).intersection(data.columns):
            codes, labels = pd.factorize(data[name])
            clusters = Groups(codes, labels, name)
            by_clusters = replace(self._whole, setting=Setting(clusters=clusters))
            trials.append((by_clusters, Folds.from_codes(clusters.codes).batch(slice(4))))
        for training, folds in trials:
            if (solver := fast_solver(training)) is not None:
                yield from self._against_refits(solver, training, folds)

    def _against_refits(
        self, solver: FoldSolver, training: Training, folds: Folds
    ) -> Iterator[str]:
        refits = [Refitter(training).solve(folds.batch(slice(j, j + 1))) for j in range(len(folds))]
        everything, y = slice(0, folds.n), self._subject.response.values[training.positions]
        for size in {min(size, solver.batch_size(folds)) for size in (1, 2, len(folds))}:
            for splits in blocks(len(folds), 1, size):
                batch = folds.batch(splits)
                solution = solver.solve(batch)
                for j, refit in enumerate(refits[splits]):
                    if solution.declined is not None and solution.declined[j]:
                        continue
                    where = f"with batches of {size}, split {splits.start + j}'s"
                    for kind in self._kinds:
                        want = held_out(refit, batch.batch(slice(j, j + 1)), kind)
                        got = held_out(solution, batch, kind)[batch.owner == j]
                        yield from self._gap(got, want, f"{where} held-out {kind}")
                        if folds.trains is None:
                            got, want = (
                                solution.predict(kind, everything)[j],
                                refit.predict(kind, everything)[0],
                            )
                            yield from self._gap(got, want, f"{where} {kind} on all rows")
                    if solution.squared_error is not None and folds.trains is None:
                        want = np.mean((y - refit.predict("mean", everything)[0]) ** 2)
                        yield from self._gap(
                            solution.squared_error(None)[j], want, f"{where} squared error"
                        )

    def worker(self) -> Iterator[str]:
        refitter, kind = Refitter(self._whole), self._kinds[0]
        for solver in filter(None, (refitter, fast_solver(self._whole))):
            job, folds = Job(solver, refitter, (kind,)), self._folds.batch(slice(2))
            here = job.run(folds).predictions[kind]
            call = joblib.delayed(_run_pickled)(pack(job), folds)
            [there] = joblib.Parallel(2, backend="loky")([call])
            yield from self._gap(there.predictions[kind], here, f"the worker's {kind}")


def _run_pickled(job: bytes, folds: Folds) -> Any:
    return unpack(job).run(folds)


def _fingerprint(model: Any) -> dict[str, Any]:
    """The model's public numbers and arrays. Caches may come and go under other names."""
    readers: dict[Any, Callable[[Any], Any]] = {
        int | float | str: lambda value: repr(value),
        np.ndarray | pd.Series: lambda value: hashlib.sha1(np.asarray(value).tobytes()).digest(),
    }
    return {
        name: read(value)
        for name, value in getattr(model, "__dict__", {}).items()
        for types, read in readers.items()
        if isinstance(value, types) and not name.startswith("_")
    }
