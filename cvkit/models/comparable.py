"""Refusing to compare models whose figures would not mean the same."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from cvkit.contract.kinds import PredictionKind
from cvkit.models.claimed import ClaimedModel

_DERIVED_MEASURES = {"deviance": "Binomial", "log_density": "probability"}


def check_same_sample(models: Mapping[Any, ClaimedModel], any_coding: bool = False) -> None:
    """Refuse models of different rows, responses or frequencies.

    With ``any_coding``, they may order or code their classes differently.
    """
    (first_name, first), *others = models.items()
    for name, other in others:
        pair = f"The models {first_name!r} and {name!r}"
        if not _same_rows(first, other):
            shared = len(first.index.intersection(other.index))
            order = ", in another order" if shared == first.n == other.n else ""
            raise ValueError(
                f"{pair} were fitted to different rows: {first.n:,} and {other.n:,}, with "
                f"{shared:,} in common{order}. "
                "Fit every model to one frame, after dropping the rows that any of them lacks."
            )
        if not _same_response(first, other, any_coding):
            raise ValueError(
                f"{pair} have different responses, {first.response.name} and "
                f"{other.response.name}: their values or scales differ, so their scores cannot "
                "be compared. Give the models one response. To transform it, use "
                "cvkit.Transform(response=True), or a function that predicts on the first scale."
            )
        if not np.array_equal(first.info.frequencies, other.info.frequencies):  # type: ignore[arg-type]
            raise ValueError(
                f"{pair} have different frequency weights, so they stand for different rows. "
                "Fit them with the same frequencies."
            )


def _same_rows(one: ClaimedModel, other: ClaimedModel) -> bool:
    if one.n != other.n:
        return False
    if one.index.equals(other.index):
        return (
            one.index.is_unique
            or len(one.source) != len(other.source)
            or np.array_equal(one.positions, other.positions)
        )
    # A model fitted to bare arrays has no labels to go by.
    unlabelled = any(each.source.index.equals(pd.RangeIndex(each.n)) for each in (one, other))
    return unlabelled and _same_response(one, other, True)


def _same_response(one: ClaimedModel, other: ClaimedModel, any_coding: bool) -> bool:
    ours, theirs = one.response, other.response
    if "classes" in (*ours.types, *theirs.types) and ours.types != theirs.types:
        # A function's numbers may turn out to be classes, once it has been run.
        unsettled = (ours.classes is None and one.info.prepare) or (
            theirs.classes is None and other.info.prepare
        )
        return bool(unsettled) and np.array_equal(
            *(pd.factorize(r.values)[0] for r in (ours, theirs))
        )
    return ours.matches(theirs, any_coding)


def check_same_measure(name: str, kind: PredictionKind, models: Mapping[Any, ClaimedModel]) -> None:
    """Refuse a criterion whose kind of prediction is measured differently by two models."""
    first_with: dict[str, Any] = {}
    for key, model in models.items():
        derived = model.source_of(kind) != kind
        measures = _DERIVED_MEASURES if derived else model.info.measures
        measure = model.response.measure(kind) or measures.get(kind.name)
        if measure is not None:
            if kind.reads_response and model.info.trials is not None:
                measure += f" of {model.info.trials.sum():,.6g} trials"
            first_with.setdefault(measure, key)
    if len(first_with) > 1:
        (one, first), (other, second), *_ = first_with.items()
        instead = "'log_score' or 'mse'" if kind == "deviance" else "'mse' or 'mae'"
        if models[first].response.measure(kind):
            instead = "another criterion, or models that agree in this"
        raise ValueError(
            f"The criterion {name!r} does not mean the same for the models {first!r} ({one}) and "
            f"{second!r} ({other}), so they cannot be ranked by it. Use {instead}."
        )
