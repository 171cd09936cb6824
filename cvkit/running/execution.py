"""A whole call: from models and options to runs."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext
from typing import Any, NamedTuple

from cvkit.common.frames import as_frame
from cvkit.common.notes import Note, collecting, note
from cvkit.common.sharing import sharing
from cvkit.contract.criteria import Criterion
from cvkit.fitting.on_rows import ModelOnRows
from cvkit.fitting.parallel import Workers
from cvkit.fitting.progress import Progress
from cvkit.fitting.refitting import Procedure
from cvkit.models.claimed import ClaimedModel
from cvkit.models.comparable import check_same_sample
from cvkit.running import checks
from cvkit.running.candidate import Candidate
from cvkit.running.evaluation import Evaluation, evaluate
from cvkit.running.options import Options
from cvkit.running.plan import Plan, reserved_columns
from cvkit.running.run import Run
from cvkit.running.uncertainty import NestedStudy, nests_cheaply, with_interval
from cvkit.scoring import nested
from cvkit.scoring.direction import directed
from cvkit.scoring.intervals import note_heavy_losses
from cvkit.scoring.scorer import read_criteria

# These do not care which of two classes is the event, or how classes are labelled.
_ANY_CODING = frozenset(
    "mse rmse mae median_absolute_error r2 brier bayes_rule log_score deviance auc "  # noqa: SIM905
    "calibration_slope".split()
)


class Entry(NamedTuple):
    """A model as the user gave it, and the steps to run before each of its fits."""

    model: Any
    procedure: Procedure | None


class _Notebook(dict[Any, list[Note]]):
    """Each model's notes."""

    @contextmanager
    def about(self, name: Any) -> Iterator[None]:
        """File the notes raised inside under one model, and name it in any error."""
        with collecting(filtered=True) as notes:
            try:
                yield
            except Exception as error:
                if len(self) > 1:
                    error.add_note(f"This concerns the model {name!r}.")
                raise
        self[name] += notes


def execute(
    entries: Mapping[Any, Entry], data: Any, options: Options, reference: Sequence[Any] = ()
) -> dict[Any, Run]:
    """Cross-validate models on the same folds. `cvkit.cv` is the case of one model.

    Args:
        reference: The name, if there is one, of the model that others are set against.
    """
    notes = _Notebook({name: [] for name in entries})
    with collecting(filtered=True) as shared, closing(Progress(options.progress)) as progress:
        plan, candidates = _set_up(
            entries, None if data is None else as_frame(data), options, notes
        )
        workers = Workers(options.n_jobs, progress)
        nests = options.interval == "nested" and plan.first.is_partition
        progress.expect(len(entries) * plan.reps * len(plan.first))
        if nests:
            checks.check_nesting(candidates, options)
            progress.expect(
                len(entries) * nested.fit_count(nested.fold_count(plan.first.n, plan.units))
            )
        evaluations, nestable = {}, {}
        for name, candidate in candidates.items():
            with notes.about(name):
                found = evaluate(candidate, plan, options.adjust, workers)
                if nests or nests_cheaply(candidate, plan, found):
                    nestable[name] = candidate
                evaluations[name] = with_intervals(
                    found, candidate, plan, options, name in nestable
                )
        study = None
        if any(figures.nested for each in evaluations.values() for figures in each.figures):
            references = _references(candidates, evaluations, reference)
            study = NestedStudy(nestable, references, plan, options.level)
            if nests:
                study.compute_now(workers)
    return {
        name: Run(name, each, plan, evaluations[name], options.level, shared + notes[name], study)
        for name, each in candidates.items()
    }


def _set_up(
    entries: Mapping[Any, Entry], data: Any, options: Options, notes: _Notebook
) -> tuple[Plan, dict[Any, Candidate]]:
    criteria = None if options.criterion is None else read_criteria(options.criterion)
    # A function of the user's runs while its model is read, and might edit a frame.
    only_fits = not any(callable(entry.model) for entry in entries.values())
    with sharing() if only_fits else nullcontext():
        plan, prepared, every = _read_models(entries, data, options, criteria or (), notes)
    criteria = criteria or (default_criterion(list(every.values())),)
    candidates = {}
    for name, (whole, procedure, others) in prepared.items():
        with notes.about(name):
            candidates[name] = Candidate(whole, criteria, procedure, others)
        if candidates[name].chosen.coefficients is not None:
            notes[name] = [each for each in notes[name] if not each.of_estimate]
    scorers = next(iter(candidates.values())).scorers
    checks.note_within_clusters([each.criterion for each in scorers], plan)
    if len(every) > 1:
        for scorer in scorers:
            checks.check_one_meaning(scorer, every)
    return plan, candidates


def _read_models(
    entries: Mapping[Any, Entry],
    data: Any,
    options: Options,
    criteria: Sequence[Criterion],
    notes: _Notebook,
) -> tuple[Plan, dict[Any, Any], dict[Any, ClaimedModel]]:
    """The plan; each entry's model, steps and alternatives; and every model that may be fitted."""
    reserved, models = reserved_columns(options), {}
    for name, entry in entries.items():
        with notes.about(name):
            models[name] = ClaimedModel.of(
                entry.model, data, options.response, reserved, options.plugin
            )
    check_same_sample(models, any_coding=all(each.name in _ANY_CODING for each in criteria))
    has_steps = any(entry.procedure for entry in entries.values())
    plan = Plan.of(next(iter(models.values())), options, has_steps)

    prepared, every = {}, {}
    for name, model in models.items():
        with notes.about(name):
            model = model.prepared(plan.units.clusters and plan.units.clusters.codes)
            checks.note_withheld(model, options.stratify)
            whole = ModelOnRows.of(model, plan.units, plan.fit_options)
            procedure = entries[name].procedure
            procedure, others = (None, ()) if procedure is None else procedure.prepared(whole)
            prepared[name] = whole, procedure, others
            every[model.name if name is None else name] = model
            every |= {f"{other.name}, choice {place}": other for place, other in enumerate(others)}
    return plan, prepared, every


def default_criterion(models: Sequence[ClaimedModel]) -> Criterion:
    """The models' own default, if they agree; otherwise that of their response."""
    defaults = [read_criteria(each.info.criterion or each.response.criterion)[0] for each in models]
    if len({each.name for each in defaults}) == 1:
        return defaults[0]
    return read_criteria(models[0].response.criterion)[0]


def with_intervals(
    found: Evaluation, candidate: Candidate, plan: Plan, options: Options, nestable: bool
) -> Evaluation:
    """The evaluation with each figure's interval."""
    scorers, kind, level = candidate.scorers, options.interval, options.level
    if kind == "nested" and not plan.first.is_partition:
        kind = "auto"
        note("interval='nested' needs folds that partition the rows, and these do not.")

    def finished(row: list[Any], nestable: bool) -> list[Any]:
        pairs = zip(row, scorers, strict=True)
        return [with_interval(*pair, candidate, plan, kind, level, nestable) for pair in pairs]

    figures = finished(found.figures, nestable)
    for scorer, each, influences in zip(scorers, figures, found.influences, strict=True):
        if scorer.casewise and influences is not None and (each.interval or each.nested):
            weights = None if scorer.weights is None else scorer.weights[influences.rows]
            note_heavy_losses(scorer.name, influences.values, weights)
    by_repeat = [finished(row, False) for row in found.by_repeat] if plan.reps > 1 else [figures]
    return found._replace(figures=figures, by_repeat=by_repeat)


def _references(
    candidates: Mapping[Any, Candidate], evaluations: Mapping[Any, Evaluation], given: Sequence[Any]
) -> dict[int, Any]:
    """For each casewise criterion, the model that the user named, or else the best."""
    references = {}
    for at, scorer in enumerate(next(iter(candidates.values())).scorers):
        if scorer.casewise:
            values = {name: each.figures[at].value for name, each in evaluations.items()}
            references[at] = given[0] if given else directed(scorer).best(values)
    return references
