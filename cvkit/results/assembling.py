"""From runs to results, each with its notes."""

from collections.abc import Mapping, Sequence
from typing import Any

from cvkit.common.notes import Note, labelled, merge
from cvkit.results.comparison import Comparison
from cvkit.results.repeated import RepeatedResult
from cvkit.results.single import CVResult
from cvkit.running.run import Run


def assemble(run: Run) -> tuple[CVResult | RepeatedResult, list[Note]]:
    """One model's result, and its notes."""
    plan, evaluation, index = run.plan, run.evaluation, run.candidate.model.index
    general, repeats = labelled(run.notes, plan.first.labels), range(plan.reps)

    def of_repeat(repeat: int, suffix: str = "") -> list[Note]:
        notes = evaluation.held_out[repeat].notes
        return labelled(notes, plan.folds(repeat).labels, suffix) if notes else []

    def single(repeat: int) -> tuple[CVResult, list[Note]]:
        notes, figures = merge(of_repeat(repeat) + general, index), evaluation.by_repeat[repeat]
        return CVResult(
            run, repeats[repeat : repeat + 1], figures, 0, plan.seeds[repeat], _texts(notes)
        ), notes

    if plan.reps == 1:
        return single(0)
    notes = [each for repeat in repeats for each in of_repeat(repeat, f" of repeat {repeat}")]
    notes, runs = merge(notes + general, index), tuple(single(repeat)[0] for repeat in repeats)
    return RepeatedResult(
        run, repeats, evaluation.figures, 0, plan.seeds[0], _texts(notes), runs
    ), notes


def assemble_comparison(
    runs: Mapping[Any, Run], reference: Sequence[Any], simplest: str | None
) -> tuple[Comparison[Any], list[Note]]:
    """All models' results, and their notes. A note names its models unless all have it."""
    results, owners = {}, dict[Note, list[Any]]()
    for name, run in runs.items():
        results[name], own = assemble(run)
        for each in own:
            owners.setdefault(each, []).append(name)
    notes = [
        each
        if len(names) == len(results)
        else each._replace(text=f"{', '.join(map(str, names))}: {each.text}")
        for each, names in owners.items()
    ]
    criterion = next(iter(results.values())).criterion
    return Comparison(results, reference, simplest, criterion, _texts(notes)), notes


def _texts(notes: list[Note]) -> tuple[str, ...]:
    return tuple(each.text for each in notes)
