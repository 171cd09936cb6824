"""The sentences that say what a run did."""

from cvkit.common.notes import counted, listing
from cvkit.contract.criteria import name_of
from cvkit.contract.protocols import Selection
from cvkit.results.summary import figure
from cvkit.running.run import Run
from cvkit.scoring.intervals import Interval
from cvkit.splitting.partitions import Seed


def plan_facts(run: Run, seed: Seed | None, repeats: int) -> list[tuple[str, str]]:
    """The rows and the folds."""
    setting = run.plan.setting
    rows = f"{run.study.subject.n:,}"
    if setting.clusters is not None:
        name = setting.clusters.name
        rows += (
            f" in {counted(len(setting.clusters.labels), 'cluster')}{f' of {name}' * bool(name)}"
        )
    if setting.weights is not None:
        rows += ", weighted in the score"
    folds = run.plan.scheme + f", repeated {repeats} times" * (repeats > 1)
    return [("Rows", rows), ("Folds", folds if seed is None else f"{folds}, seed {seed}")]


def model_facts(run: Run) -> list[tuple[str, str]]:
    """The model, and any selection."""
    study = run.study
    info = study.subject.info
    facts = [
        ("Formula", info.formula) if info.formula else ("Response", study.subject.response.name)
    ]
    if study.chosen.selection.model is not None:
        facts = [("Response", study.subject.response.name)]
    if info.features is not None and study.chosen.selection.model is None:
        facts.append(("Features", listing(list(info.features), 20)))
    if study.steps:
        facts += [
            ("Selection", selection_steps(run)),
            ("On all rows", _choice(study.chosen.selection)),
        ]
    if predicted := what_was_predicted(run):
        facts.append(("Predicted", predicted))
    return facts


def selection_steps(run: Run) -> str:
    """The steps, in order."""
    steps = run.study.steps
    return ", then ".join(name_of(s) if repr(s).startswith("<") else repr(s) for s in steps)


def _choice(selection: Selection) -> str:
    parts = [] if selection.model is None else [str(selection.model)]
    if selection.powers:
        parts.append("powers " + listing([f"{c} {p:.3g}" for c, p in selection.powers.items()], 12))
    if selection.terms is not None:
        parts.append(listing(selection.terms, 20) or "no predictors")
    return "; ".join(parts) or "no change"


def what_was_predicted(run: Run) -> str | None:
    """For a mixed model, how its random effects were treated; or which class was modelled."""
    subject, setting = run.study.subject, run.plan.setting
    classes, parts = subject.response.classes, []
    if classes is not None and len(classes) == 2:
        parts.append(f"the probability that {subject.response.name} is {classes.tolist()[1]!r}")
    if subject.info.groups:
        stand_in = "averaged over" if setting.new_groups == "average" else "set to zero"
        groups = ", ".join(subject.info.groups)
        parts.append(
            f"new cases, with the estimated random effects of {groups} ({stand_in} for a new group)"
            if setting.random_effects
            else f"new clusters, from fixed effects, with the random effects of {groups} {stand_in}"
        )
    return "; ".join(parts) or None


def method_fact(run: Run) -> tuple[str, str]:
    """The route that was taken."""
    refitted = run.outcome.refitted
    return "Method", run.job.solver.method + f"; {counted(refitted, 'fold')} refitted" * bool(
        refitted
    )


def interval_method(interval: Interval, centred: bool = True) -> str:
    """How an interval was made."""
    detail = f" ({interval.detail})" * bool(interval.detail)
    centre = f", centred on {figure(interval.centre)}" * (centred and interval.method == "nested")
    return f"{interval.method}{detail}{centre}"
