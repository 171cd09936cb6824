"""A whole call: from models and options to results."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any

from cvkit.common.arrays import Array
from cvkit.common.frames import as_frame
from cvkit.common.notes import Note, collecting, merge, note
from cvkit.contract.folds import Folds
from cvkit.fitting.parallel import Workers
from cvkit.fitting.progress import Progress
from cvkit.models.claimed import Subject, check_comparable
from cvkit.results import ranking
from cvkit.results.base import Result
from cvkit.results.comparison import Comparison
from cvkit.results.repeated import RepeatedResult
from cvkit.results.single import CVResult
from cvkit.running.candidate import Study
from cvkit.running.options import Options
from cvkit.running.plan import Plan
from cvkit.running.run import Run, Score
from cvkit.scoring import nested
from cvkit.scoring.intervals import Interval
from cvkit.scoring.scorer import read_criteria
from cvkit.splitting import columns


class Validation:
    """Cross-validates models on the same folds. `cvkit.cv` is the case of one model."""

    def __init__(self, models: Mapping[Any, Any], data: Any, options: Options) -> None:
        self._options = options
        self._shared: list[Note] = []
        self._own: dict[Any, list[Note]] = {name: [] for name in models}
        self._runs: dict[Any, Run] = {}
        self._repeats: dict[Any, list[list[Score]]] = {}  # by model, criterion and repeat
        self._scores: dict[Any, list[Score]] = {}  # by model and criterion
        self._nested: dict[int, dict[Any, Interval]] = {}  # for differences, by criterion and model
        with (
            collecting(filtered=True) as self._shared,
            closing(Progress(options.progress)) as progress,
        ):
            self._workers = Workers(options.n_jobs, progress)
            plan, studies = self._set_up(models, None if data is None else as_frame(data))
            partitions = None
            if options.interval == "nested" and plan.repeats[0].is_partition:
                if options.folds is not None:
                    note(
                        "The nested interval draws random folds of its own, and does not use "
                        "those given. If rows belong together, pass clusters=."
                    )
                partitions = nested.nested_partitions(plan.folds.n, plan.setting)
                progress.expect(len(studies) * nested.fit_count(partitions))
            progress.expect(len(studies) * len(plan.folds))
            for name, study in studies.items():
                with self._about(name):
                    self._run(name, study, plan)
            if partitions is not None:
                self._add_nested_intervals(partitions, plan)

    @contextmanager
    def _about(self, name: Any) -> Iterator[None]:
        """File the notes raised inside under one model, and name it in any error."""
        with collecting(filtered=True) as notes:
            try:
                yield
            except Exception as error:
                if len(self._own) > 1:
                    error.add_note(f"This concerns the model {name!r}.")
                raise
        self._own[name] += notes

    def _set_up(self, models: Mapping[Any, Any], data: Any) -> tuple[Plan, dict[Any, Study]]:
        options, steps = self._options, self._options.steps()
        criteria = None if options.criterion is None else read_criteria(options.criterion)
        reserved = columns.names_among(options.clusters, options.folds, options.weights)
        if isinstance(options.stratify, str):
            reserved += (options.stratify,)
        subjects = {}
        for name, model in models.items():
            with self._about(name):
                subjects[name] = Subject.of(model, data, options.response, reserved, options.plugin)
        # Named criteria do not care which of two classes is the event; a user's function may.
        given = (
            options.criterion
            if isinstance(options.criterion, list | tuple)
            else [options.criterion]
        )
        check_comparable(subjects, all(isinstance(each, str | None) for each in given))
        plan = Plan.of(next(iter(subjects.values())), options, reserved)

        studies = {}
        for name, subject in subjects.items():
            with self._about(name):
                subject = subject.prepared()
                default = "bayes_rule" if subject.response.type == "classes" else "mse"
                criteria = criteria or read_criteria(subject.info.criterion or default)
                setting = plan.setting._replace(criterion=criteria[0])
                studies[name] = study = Study(subject, setting, steps, criteria)
            if options.interval == "nested" and not any(each.casewise for each in study.scorers):
                raise ValueError(
                    f"interval='nested' needs a loss for each row, and {criteria[0].name!r} has "
                    "none. Use a casewise criterion, such as 'mse', 'brier' or 'log_score'."
                )
        return plan, studies

    def _run(self, name: Any, study: Study, plan: Plan) -> None:
        options = self._options
        run = self._runs[name] = Run.of(study, plan, options.adjust, self._workers)
        kind = None if options.interval == "nested" else options.interval
        self._repeats[name], self._scores[name] = [], []
        for at in range(len(study.scorers)):
            repeats = [
                run.with_interval(at, run.score(at, repeat), folds.rows, kind, options.level)
                for repeat, folds in enumerate(plan.repeats)
            ]
            whole = repeats[0]
            if len(repeats) > 1:
                whole = run.with_interval(
                    at, run.pooled(at, repeats), run.rows, kind, options.level
                )
            self._repeats[name].append(repeats)
            self._scores[name].append(whole)

    def _add_nested_intervals(self, partitions: Array, plan: Plan) -> None:
        scorers = next(iter(self._runs.values())).study.scorers
        casewise = [at for at, scorer in enumerate(scorers) if scorer.casewise]
        best = {at: ranking.best_model(scorers[at], self._by_model(at)) for at in casewise}
        pairs = [(name, at) for name in self._runs for at in casewise]
        rivals = [(name, at) for name, at in pairs if name != best[at]]

        def losses_of(folds: Folds) -> list[Array]:
            losses: dict[tuple[Any, int], Array] = {}
            for name, run in self._runs.items():
                with self._about(name):
                    found = run.study.losses(folds, self._workers)
                losses |= {(name, at): each for at, each in zip(casewise, found, strict=True)}
            return [
                *losses.values(),
                *(losses[name, at] - losses[best[at], at] for name, at in rivals),
            ]

        intervals = iter(
            nested.nested_intervals(losses_of, partitions, plan.setting, self._options.level)
        )
        for name, at in pairs:
            with self._about(name):
                run, scores = self._runs[name], self._scores[name]
                scores[at] = run.attach(at, scores[at], run.rows, next(intervals))
        for name, at in rivals:
            self._nested.setdefault(at, {})[name] = next(intervals)

    def _by_model(self, at: int) -> dict[Any, Score]:
        return {name: scores[at] for name, scores in self._scores.items()}

    def result(self, name: Any) -> tuple[Result, list[Note]]:
        """One model's result, and its notes."""
        run = self._runs[name]
        plan, index, general = run.plan, run.study.subject.index, self._shared + self._own[name]
        notes = merge(run.outcome.notes + general, plan.folds, index)
        whole = (run, range(len(plan.repeats)), tuple(self._scores[name]), 0, plan.seeds[0])
        if len(plan.repeats) == 1:
            return CVResult(*whole, _texts(notes)), notes

        of_repeat: list[list[Note]] = [[] for _ in plan.repeats]
        for each in run.outcome.notes:
            repeat, fold = divmod(each.fold or 0, len(plan.repeats[0]))
            of_repeat[repeat].append(each if each.fold is None else each._replace(fold=fold))
        general = merge(general, plan.folds, index)
        runs = tuple(
            CVResult(
                run,
                range(repeat, repeat + 1),
                tuple(scores[repeat] for scores in self._repeats[name]),
                0,
                plan.seeds[repeat],
                _texts(merge(of_repeat[repeat] + general, folds, index)),
            )
            for repeat, folds in enumerate(plan.repeats)
        )
        return RepeatedResult(*whole, _texts(notes), runs), notes

    def comparison(self) -> tuple[Comparison, list[Note]]:
        """All models' results, and their notes. A note names its models unless all have it."""
        results, owners = {}, dict[Note, list[Any]]()
        for name in self._runs:
            results[name], own = self.result(name)
            for each in own:
                owners.setdefault(each, []).append(name)
        notes = [
            each
            if len(names) == len(results)
            else each._replace(text=f"{', '.join(map(str, names))}: {each.text}")
            for each, names in owners.items()
        ]
        criteria = next(iter(results.values())).criteria
        with collecting():
            rankings = {
                criterion: ranking.rank(
                    at, self._runs, self._by_model(at), self._nested.get(at, {})
                )
                for at, criterion in enumerate(criteria)
            }
        return Comparison(results, rankings, criteria[0], _texts(notes)), notes


def _texts(notes: list[Note]) -> tuple[str, ...]:
    return tuple(each.text for each in notes)
