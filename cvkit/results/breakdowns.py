"""Held-out performance by group and by fold."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cvkit.common.arrays import Array
from cvkit.common.notes import collecting, listing, note
from cvkit.contract.folds import Folds, Resamples
from cvkit.contract.kinds import MEAN, Kind
from cvkit.contract.units import Spread, Units
from cvkit.running.run import Run
from cvkit.scoring.figures import Influences, finish_slope, interval_around
from cvkit.scoring.intervals import symmetric_interval
from cvkit.scoring.scorer import Scorer
from cvkit.splitting import columns


class Pairs(NamedTuple):
    """Each tested row's response and mean held-out prediction, and the units of those rows."""

    observed: Array
    predicted: Array
    units: Units
    is_binary: bool
    is_probability: bool


class Entries:
    """Every held-out prediction of some repeats, one repeat after another."""

    def __init__(self, run: Run, repeats: range) -> None:
        self.run, self._tested = run, [run.tested(repeat) for repeat in repeats]

    @cached_property
    def folds(self) -> Folds:
        return Folds.of_repeats([each.folds for each in self._tested])

    def predictions(self, kind: Kind, averaged: bool = True) -> Array:
        return np.concatenate([each.predictions(kind, averaged) for each in self._tested])

    def losses(self, at: int) -> Array:
        scorer = self.run.candidate.scorers[at]
        found = [each.influences(at, scorer) for each in self._tested]
        return np.concatenate([each.values for each in found if each is not None])

    @property
    def has_mean(self) -> bool:
        model = self.run.candidate.model
        return "classes" not in model.response.types and model.response.main_kind == MEAN

    def main(self, averaged: bool = True) -> Array:
        """The response's main kind of prediction."""
        candidate = self.run.candidate
        response, source = candidate.model.response, candidate.main_source
        predicted = self.predictions(source, averaged)
        if source == response.main_kind:
            return predicted
        return response.derive(response.main_kind, source, predicted, self.folds.rows)

    def units(self) -> Units:
        """Those of all rows, with any weights that the response gives its mean."""
        units, own = self.run.plan.units, self.run.candidate.model.response.weights(MEAN)
        if own is None:
            return units
        return units._replace(weights=own if units.weights is None else own * units.weights)

    def pairs(self, by_row: bool = True) -> Pairs:
        """Unless ``by_row``, a row appears once for each repeat."""
        model = self.run.candidate.model
        response = model.response
        if not self.has_mean:
            raise ValueError(
                f"The response {response.name!r} has {response.description}, so it has no mean to "
                "compare. Work from the result's predictions or probabilities."
            )
        entries = Influences(self.main(averaged=False), self.folds.rows)
        predicted, rows = entries.by_row() if by_row else entries
        binary, declared = "binary" in response.types, model.predicts_probability
        in_range = predicted.min() >= 0 and predicted.max() <= 1
        is_probability = binary and in_range if declared is None else declared
        units = self.units().take(rows)
        return Pairs(response.observed(MEAN)[rows], predicted, units, binary, is_probability)


def by_group(entries: Entries, at: int, column: Any) -> pd.DataFrame:
    """See `Result.by`."""
    run, rows, owner = entries.run, entries.folds.rows, entries.folds.owner
    scorer = run.candidate.scorers[at]
    groups = columns.groups(column, "by", run.candidate.model, sort=True)
    present, part = np.unique(groups.codes[rows], return_inverse=True)
    predicted = entries.predictions(scorer.source, averaged=False)
    losses = entries.losses(at) if scorer.casewise else None
    figures = np.full((len(present), 5), np.nan)
    with collecting(), np.errstate(all="ignore"):
        for row, members in zip(figures, Folds.from_codes(part), strict=True):
            own = predicted[members], rows[members], owner[members]
            if losses is None:
                value = scorer.value_or_nan(*own)
                values = scorer.influences(*own, value)
            else:
                values = losses[members]
                value = scorer.finish(scorer.mean(values, rows[members]))
            row[:2] = len(np.unique(rows[members])), value
            influences = None if values is None else Influences(values, rows[members]).by_row()
            if influences and (spread := _spread_within(run, influences, scorer)) and spread.se:
                se = spread.se * finish_slope(scorer, influences)
                row[2:] = se, *interval_around(scorer, value, spread, run.level)[:2]
        table = {"n": figures[:, 0].astype(int), "value": figures[:, 1]}
        if entries.has_mean:
            observed = run.candidate.model.response.observed(MEAN)[rows]
            table["observed"] = _means(observed, part, entries.units().weights, rows)
            table["predicted"] = _means(entries.main(), part, run.plan.units.weights, rows)
    table |= dict(zip(("se", "lower", "upper"), figures[:, 2:].T, strict=True))
    return pd.DataFrame(table, index=groups.labels[present])


def _spread_within(run: Run, influences: Influences, scorer: Scorer) -> Spread | None:
    """A group that lies inside one cluster is a sample of that cluster's rows."""
    clusters = run.plan.units.clusters
    if clusters is not None and not np.ptp(clusters.codes[influences.rows]):
        return Units(weights=scorer.weights).spread(*influences)
    return run.plan.spread(influences, scorer.weights)


def _means(values: Array, part: Array, weights: Array | None, rows: Array) -> Array:
    weights = np.ones(len(rows)) if weights is None else weights[rows]
    return np.bincount(part, np.where(weights > 0, values, 0) * weights) / np.bincount(
        part, weights
    )


def by_fold(run: Run, repeat: int, at: int) -> pd.DataFrame:
    """The number of test rows in each split, and the criterion on them.

    A resample's value is that of its fit on all rows, or on those left out if only that is known.
    """
    folds, scorer, tested = run.plan.folds(repeat), run.candidate.scorers[at], run.tested(repeat)
    if isinstance(folds, Resamples):
        on_all, _, on_left_out = tested.held_out.scores[:, at].T
        values = on_left_out if np.isnan(on_all).all() else on_all
        return pd.DataFrame({"n": [len(test) for test in folds], "value": values}, folds.labels)
    predicted = tested.predictions(scorer.source)
    with collecting(), np.errstate(all="ignore"):
        if scorer.casewise:
            means = _means(
                scorer.losses(predicted, folds.rows), folds.owner, scorer.weights, folds.rows
            )
            values = means if scorer.is_mean else np.array([scorer.finish(each) for each in means])
        else:
            parts = np.split(predicted, folds.bounds[1:-1])
            values = np.array(list(map(scorer.value_or_nan, parts, folds)))
    return pd.DataFrame({"n": folds.sizes, "value": values}, folds.labels)


def pooled(table: pd.DataFrame, scorer: Scorer, level: float) -> pd.Series:
    """Paule and Mandel's random-effects mean, with the larger of two standard errors.

    They are the usual one and Hartung and Knapp's, with t quantiles.
    """
    from statsmodels.stats.meta_analysis import combine_effects

    usable = table[np.isfinite(table["value"]) & (table["se"] > 0)]
    if len(usable) < 2:
        raise ValueError(
            f"Only {len(usable)} of {len(table)} groups have a standard error for {scorer.name!r}, "
            "and pooling needs two. Use larger groups, or a criterion that has one."
        )
    if len(usable) < len(table):
        left_out = listing(table.index.difference(usable.index).tolist())
        note(f"The pooled {scorer.name} leaves out {left_out}: no standard error.", warn=True)
    unit = usable["se"].median()  # its iteration's tolerance is absolute
    with collecting(), np.errstate(all="ignore"):
        found = combine_effects(
            usable["value"].to_numpy() / unit, (usable["se"].to_numpy() / unit) ** 2, "pm"
        )
    value, tau2 = float(found.mean_effect_re * unit), float(max(found.tau2, 0) * unit**2)
    se, count = float(max(found.sd_eff_w_re, found.sd_eff_w_re_hksj) * unit), len(usable)
    lower, upper = (scorer.finish(each) for each in scorer.criterion.bounds)
    mean = symmetric_interval(value, Spread(se, count - 1, 0, "groups"), level).clipped(
        lower, upper
    )
    figures = {"value": value, "se": se, "lower": mean.lower, "upper": mean.upper, "tau2": tau2}
    new: Any = np.nan, np.nan
    if count > 2:
        spread = Spread(np.sqrt(tau2 + se**2), count - 2, 0, "groups")
        new = symmetric_interval(value, spread, level).clipped(lower, upper)
    return pd.Series(figures | {"new_lower": new[0], "new_upper": new[1]}, name=scorer.name)
