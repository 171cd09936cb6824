"""Reading a model's response, with the weights and the offset that go with it."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from cvkit import kit, note
from cvkit.kit import Array
from cvkit_mixed.families import MixedFamily

_ROUNDING = 1e-3  # a count that is this near a whole number came from a rounded proportion


def response_parts(code: str) -> list[str]:
    """The code of each column of a response."""
    paired = re.fullmatch(r"cbind\((.*)\)", code)
    return kit.split(paired[1], ",") if paired else kit.split(code, "+")


def read_response(
    code: str, sample: kit.Sample, family: MixedFamily
) -> tuple[str, Array, tuple[Any, ...] | None]:
    """Its name, its one or two columns of numbers, and the labels of 0 and 1 if it has any."""
    parts = response_parts(code)
    if len(parts) > 1 + (family.name == "Binomial"):
        raise ValueError(
            f"The response {code!r} has {len(parts)} columns, but only a binomial model takes "
            "two, as 'successes + failures'. For a sum, write I(a + b)."
        )
    columns = [_evaluated(part, sample) for part in parts]
    name = code if len(parts) > 1 or columns[0].name is None else columns[0].name
    if all(column.dtype.kind in "biuf" for column in columns):
        return name, np.column_stack([kit.as_floats(column) for column in columns]), None
    codes, labels = pd.factorize(columns[0], sort=True)
    if family.name != "Binomial" or len(parts) > 1 or len(labels) != 2:
        raise ValueError(
            f"The response {code!r} is not numeric: it has the levels {kit.listing(list(labels))}. "
            "Only a binomial model takes labels, and exactly two. Recode it as numbers."
        )
    return name, np.where(codes < 0, np.nan, codes)[:, None], tuple(labels.tolist())


def _evaluated(code: str, sample: kit.Sample) -> pd.Series:
    names = kit.names_in(code)
    if code.isidentifier() and code not in sample.data.columns:
        raise kit.unknown_column(code, sample.data, "The response")
    plain = names and code in (names[0], f"Q('{names[0]}')", f'Q("{names[0]}")')
    if plain and names[0] in sample.data.columns:
        return sample.data[names[0]].infer_objects()
    whole = code if code.startswith("C(") else f"I({code})"
    predictors = kit.Predictors.from_formula(f"~ {whole}", sample)
    (factor,) = predictors.layout.factors
    values = predictors.labels(factor, sample.data, predictors.states)
    if np.size(values) != len(sample.data):
        raise ValueError(
            f"The response {code!r} has shape {np.shape(values)}, where one value for each row "
            "is needed. Write a two-column binomial response as 'successes + failures'."
        )
    return pd.Series(values if np.ndim(values) == 1 else np.ravel(values)).rename(None)


def response_cases(
    response: str, y: Array, family: MixedFamily, values: Mapping[str, Array]
) -> dict[str, Array]:
    """The estimator's cases, from the response and the values given for each row."""

    def require(holds: Array, name: str, shown: Array, advice: str) -> None:
        if not holds.all():
            raise ValueError(f"{name} has the value {shown[~holds].flat[0]:g}. {advice}")

    cases = {**values, "rows": np.arange(len(y)), "y": y[:, 0].copy()}
    for name in {"weights", "exposure"} & values.keys():
        require(values[name] > 0, name, values[name], "It must be positive: drop those rows.")
    if "exposure" in cases:
        if family.link not in ("Log", "CLogLog"):
            raise ValueError(
                f"exposure= needs the Log or CLogLog link, and this model has the {family.link} "
                "link. Use offset= to add a term to the linear predictor."
            )
        cases["offset"] = np.log(cases.pop("exposure")) + cases.get("offset", 0)
    if family.name == "Gamma":
        require(y > 0, response, y, "A Gamma response must be positive.")
    elif not family.is_gaussian:
        require(y >= 0, response, y, f"A {family.name} response cannot be negative.")
    trials = None
    if y.shape[1] == 2:
        trials = y.sum(axis=1)
        require(trials > 0, response, trials, "A row needs at least one trial: drop those rows.")
        cases["y"] = y[:, 0] / trials
    elif family.name == "Binomial":
        advice = "A binomial response lies from 0 to 1. Write counts as 'successes + failures'."
        require(y <= 1, response, y, advice)
    if "weights" in cases or trials is not None:
        read = family.shared.weight_cases(cases["y"], cases.get("weights"), trials=trials)
        cases |= {name: read[name] for name in ("weights", "trials") if name in read}
    return cases


def warn_of_fractions(response: str, y: Array, trials: Array | None, family: MixedFamily) -> None:
    """Warn if a count is not whole. A proportion or a rate counts as ``y`` times its trials."""
    if not (family.is_count or family.name == "Binomial"):
        return
    counts = y if trials is None or y.shape[1] == 2 else y * trials[:, None]
    fractional = abs(counts - counts.round()) > _ROUNDING
    if not fractional.any():
        return
    rows = kit.counted(int(fractional.any(axis=1).sum()), "row")
    advice = {
        "Binomial": "Pass a proportion's trials as weights=, or use glmm_pql()",
        "Poisson": "Pass a rate's exposure as weights=, or use family='gamma' or glmm_pql()",
        "NegativeBinomial": "Model the counts behind a rate with exposure=, or use family='gamma'",
    }[family.name]
    note(
        f"The response {response} gives a count that is not a whole number, such as "
        f"{counts[fractional][0]:.10g}, in {rows}. The {family.name} family gives it no "
        f"probability, so the standard errors, llf and log_score lose their meaning. {advice}.",
        warn=True,
        topic="fractional counts",
    )
