"""The sentences and the table that say what a run did."""

import textwrap
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from cvkit.common.notes import counted, listing
from cvkit.contract.folds import Resamples
from cvkit.fitting.on_rows import ModelOnRows
from cvkit.results.summary import figure, limits, without_empty_columns
from cvkit.running.external import NewRows
from cvkit.running.run import Run
from cvkit.scoring.intervals import Interval
from cvkit.splitting.seeds import Seed

Facts = list[tuple[str, str]]


def title(run: Run) -> str:
    candidate, what = run.candidate, "Cross-validation"
    if isinstance(run.plan.scheme, NewRows):
        what = "External validation"
    elif isinstance(run.plan.first, Resamples):
        what = "Bootstrap validation"
    is_choice = candidate.chosen.selection.model is not None
    return f"{what} of {'a choice of model' if is_choice else candidate.model.name}"


def plan_facts(run: Run, seed: Seed | None, repeats: range) -> Facts:
    """The rows and the folds."""
    plan, clusters = run.plan, run.plan.units.clusters
    rows = f"{plan.first.n:,}"
    if clusters is not None:
        rows += f" in {counted(len(clusters.labels), 'cluster')}"
        rows += f" of {clusters.name}" if clusters.name else ""
    if plan.units.weights is not None:
        rows += ", weighted in the score"
    if isinstance(plan.scheme, NewRows):
        return [("Rows", rows)]
    if not (plan.first.is_partition or isinstance(plan.first, Resamples)):
        tested = np.unique(np.concatenate([plan.folds(repeat).rows for repeat in repeats]))
        if len(tested) < plan.first.n:
            rows += f", of which {len(tested):,} were tested"
    folds = plan.scheme.describe(plan.first, plan.units)
    if len(repeats) > 1:
        folds += f", repeated {len(repeats)} times"
    return [("Rows", rows), ("Folds", folds if seed is None else f"{folds}, seed {seed}")]


def model_facts(run: Run) -> Facts:
    """The model, and any selection."""
    candidate, info = run.candidate, run.candidate.model.info
    facts = [("Response", candidate.model.response.name)]
    if candidate.chosen.selection.model is None:
        facts = [("Formula", _shortened(info.formula))] if info.formula else facts
        if info.features is not None:
            facts.append(("Features", listing(list(info.features), 20)))
    if candidate.procedure is not None:
        facts += [
            ("Selection", str(candidate.procedure)),
            ("On all rows", _choice(candidate.chosen)),
        ]
    if predicted := what_was_predicted(run):
        facts.append(("Predicted", predicted))
    return facts


def setting(name: str, value: Any, digits: int = 3) -> str:
    """A power or a tuning parameter, with its value."""
    return f"{name}: {value:.{digits}g}" if isinstance(value, Real) else f"{name}: {value}"


def _choice(chosen: ModelOnRows) -> str:
    selection = chosen.selection
    parts = [] if selection.model is None else [str(selection.model)]
    if selection.powers:
        parts.append("powers " + listing([f"{c} {p:.3g}" for c, p in selection.powers.items()], 12))
    if others := [column for column in chosen.edited if column not in (selection.powers or {})]:
        parts.append(f"{listing(others, 12)} transformed")
    parts += [setting(*item).replace(":", "", 1) for item in (selection.tuning or {}).items()]
    if chosen.rows is not None:
        parts.append(f"{counted(len(chosen.rows), 'row')} kept")
    if selection.terms is not None:
        parts.append(listing(selection.terms, 20) or "no predictors")
    return "; ".join(parts) or "no change"


def what_was_predicted(run: Run) -> str | None:
    """For a mixed model, how its random effects were treated; or which class was modelled."""
    model, effects = run.candidate.chosen.model, run.plan.fit_options.effects
    response, parts = run.candidate.model.response, []
    if response.classes is not None and len(response.classes) == 2:
        parts.append(f"the probability that {response.name} is {response.classes.tolist()[1]!r}")
    if model.info.groups:
        stand_in = "averaged over" if effects.new_groups == "average" else "set to zero"
        groups = ", ".join(model.info.groups)
        parts.append(
            f"new cases, with the estimated random effects of {groups} ({stand_in} for a new group)"
            if effects.random_effects
            else f"new clusters, from fixed effects, with the random effects of {groups} {stand_in}"
        )
    return "; ".join(parts) or None


def method(run: Run) -> str:
    """The route by which the folds were fitted."""
    if isinstance(run.plan.scheme, NewRows):
        return "no fitting"
    return run.evaluation.loop.solver(run.plan.first).method


def method_facts(run: Run, repeats: range) -> Facts:
    if isinstance(run.plan.scheme, NewRows):
        return []
    refitted = sum(int(run.evaluation.held_out[repeat].refitted.sum()) for repeat in repeats)
    return [
        ("Method", method(run) + (f"; {counted(refitted, 'fold')} refitted" if refitted else ""))
    ]


def figures_table(rows: Mapping[str, Mapping[str, Any]], level: float) -> list[Sequence[str]]:
    """The table of a result, from the rows of its ``to_frame()``."""
    first = next(iter(rows.values()))
    estimate = "corrected" if "optimism" in first else "cross-validated"
    headers = {
        "value": "new rows" if first["full"] is None else estimate,
        "sd": "SD of repeats",
        "adjusted": "adjusted",
        "se": "SE",
        "limits": interval_header(level),
        "full": "full sample",
        "optimism": "optimism",
    }
    table = [["", *headers.values()]]
    for name, row in rows.items():
        # What is zero but for rounding, as a full fit's calibration intercept is, prints as 0.
        noise = 1e-7 * min(row.get("se") or abs(row["value"]), abs(row["value"]))
        cells = {key: figure(row.get(key), noise) for key in headers}
        table.append([name, *(cells | {"limits": limits(row["lower"], row["upper"])}).values()])
    return without_empty_columns(table)


def _shortened(formula: str) -> str:
    return formula if len(formula) <= 600 else textwrap.shorten(formula, 600, placeholder=" ...")


def interval_header(level: float) -> str:
    return f"{100 * level:g}% interval"


def interval_remarks(intervals: Mapping[str, Interval], reasons: Sequence[str | None]) -> list[str]:
    """How each criterion's interval was made, and why others have none."""
    methods = {name: interval_method(each) for name, each in intervals.items()}
    if len(set(methods.values())) == 1:
        remarks = [f"Interval: {methods.popitem()[1]}."]
    else:
        remarks = [f"Interval for {name}: {method}." for name, method in methods.items()]
    return remarks + [f"No interval: {reason}." for reason in dict.fromkeys(reasons) if reason]


def interval_method(interval: Interval, centred: bool = True) -> str:
    """How an interval was made."""
    text = f"{interval.method} ({interval.detail})" if interval.detail else interval.method
    if centred and interval.method == "nested":
        return f"{text}, centred on {figure(interval.centre)}"
    return text
