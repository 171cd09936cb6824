"""The folds of a run, and all else that its models share."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from cvkit.common.checks import is_whole
from cvkit.contract.description import Effects
from cvkit.contract.folds import Folds, Resamples
from cvkit.contract.scheme import Scheme
from cvkit.contract.units import Spread, Units
from cvkit.fitting.on_rows import FitOptions
from cvkit.models import catalogue
from cvkit.models.claimed import ClaimedModel
from cvkit.running.options import Options
from cvkit.scoring.figures import Influences
from cvkit.splitting import columns, leaks
from cvkit.splitting.given import GivenSplits
from cvkit.splitting.k_fold import KFold
from cvkit.splitting.rseed import RGenerator, RSeed
from cvkit.splitting.seeds import Seed, entropy, settle_seed

_MOST_PREDICTIONS = 10**9  # that repeats may keep: 8 GB
_ROWS_AT_ONCE = 2**20  # of repeats that run together, and whose folds are kept


def reserved_columns(options: Options) -> tuple[str, ...]:
    """The columns that arguments name, and that a model must not adopt as predictors."""
    stratify = options.stratify if isinstance(options.stratify, str) else None
    return columns.names_among(options.clusters, options.folds, options.weights, stratify)


def read_units(model: ClaimedModel, clusters: Any, stratify: Any, weights: Any) -> Units:
    """What these arguments say about the rows that a model used."""
    return Units(
        None if clusters is None else columns.groups(clusters, "clusters", model),
        columns.strata(stratify, model),
        columns.score_weights(weights, model),
    )


@dataclass(eq=False)
class Plan:
    """How the rows are split. The folds of many large repeats are drawn again when needed.

    Attributes:
        first: The splits of the first repeat.
        seeds: For each repeat drawn so far, the seed that gives it alone; None if nothing does.
    """

    scheme: Scheme
    frame: pd.DataFrame
    units: Units
    fit_options: FitOptions
    first: Folds
    seeds: list[Seed | None]
    reps: int = 1
    _next_seed: Seed = 0
    _kept: list[Folds] = field(default_factory=list)

    @classmethod
    def of(cls, model: ClaimedModel, options: Options, has_steps: bool) -> "Plan":
        units = read_units(model, options.clusters, options.stratify, options.weights)
        scheme, seed = _scheme(options, model), settle_seed(options.seed)
        first, next_seed = _draw(scheme, model.frame, units, seed)
        leaks.check_rows_apart(first, model.n, f"{type(scheme).__name__}.folds")
        _check_options(options, scheme, first, units, is_random=next_seed is not None)
        if units.clusters is None:
            leaks.note_copies(model.frame, first)
        elif (
            scheme.holds_out_clusters
            and not isinstance(scheme, KFold)
            and not isinstance(first, Resamples)
        ):
            leaks.check_clusters_whole(first, units.clusters)

        by_chance = next_seed is not None or has_steps or options.interval == "nested"
        fit_options = FitOptions(
            options.method,
            Effects(units.clusters is None or not scheme.holds_out_clusters, options.new_groups),
            # With no seed to report, a default nested interval must still be the same each time.
            entropy(seed) if by_chance or options.seed is not None else 0,
            options.response,
            reserved_columns(options),
            scheme,
        )
        seeds = [seed if by_chance else None]
        return cls(
            scheme, model.frame, units, fit_options, first, seeds, options.reps, next_seed or 0
        )

    def groups_of_repeats(self) -> Iterator[list[Folds]]:
        """Draw the repeats, in groups that are small enough to run together."""
        together, group = max(1, _ROWS_AT_ONCE // self.first.n), []
        for repeat in range(self.reps):
            group.append(self.folds(repeat))
            if len(group) == together or repeat == self.reps - 1:
                yield group
                group = []

    def folds(self, repeat: int) -> Folds:
        """The splits of one repeat. Each repeat's seed follows from the one before."""
        if repeat == 0:
            return self.first
        if repeat <= len(self._kept):
            return self._kept[repeat - 1]
        is_new = repeat == len(self.seeds)
        seed = self._next_seed if is_new else self.seeds[repeat]
        assert seed is not None
        folds, next_seed = _draw(self.scheme, self.frame, self.units, seed)
        if is_new:
            self.seeds.append(seed)
            self._next_seed = next_seed or 0
            if self.reps * folds.n <= _ROWS_AT_ONCE:
                self._kept.append(folds)
        return folds

    def spread(self, influences: Influences, weights: Any) -> Spread | None:
        """The uncertainty of the mean, with these weights, of one value for each tested row."""
        values, rows = influences
        return self.scheme.spread(values, rows, self.frame, self.units._replace(weights=weights))


def _scheme(options: Options, model: ClaimedModel) -> Scheme:
    folds = options.folds
    if folds is None:
        return KFold(options.k)
    if is_whole(folds, 0):
        raise ValueError(
            f"folds={folds} is a number, but folds takes a scheme, splits or one value for each "
            f"row. Use k={folds}."
        )
    if isinstance(folds, type) and issubclass(folds, Scheme):
        raise TypeError(f"folds is the class {folds.__name__}. Pass {folds.__name__}(...).")
    if isinstance(folds, str) and folds not in (*model.source.columns, *model.source.index.names):
        folds = catalogue.scheme(folds) or folds
    return folds if isinstance(folds, Scheme) else GivenSplits(folds, model)


def _draw(
    scheme: Scheme, frame: pd.DataFrame, units: Units, seed: Seed
) -> tuple[Folds, Seed | None]:
    """The folds of one seed, and the next seed; that is None if the scheme drew nothing."""
    if isinstance(seed, RSeed) and isinstance(scheme, KFold):
        twister = RGenerator(seed)
        folds = scheme.folds(frame, units, twister)  # type: ignore[arg-type]
        return folds, RSeed(twister.below(10**6) + 1) if twister.has_drawn else None
    generator = np.random.default_rng(entropy(seed))
    before = generator.bit_generator.state
    folds = scheme.folds(frame, units, generator)
    return folds, None if generator.bit_generator.state == before else int(
        generator.integers(2**32)
    )


def _check_options(
    options: Options, scheme: Scheme, first: Folds, units: Units, is_random: bool
) -> None:
    draws_folds = isinstance(scheme, KFold) or (is_random and not isinstance(scheme, GivenSplits))
    ignored = {
        "k": options.k is not None and options.folds is not None,
        "reps": options.reps > 1 and (not draws_folds or isinstance(first, Resamples)),
        "stratify": units.strata is not None and not draws_folds,
    }
    for name in filter(ignored.get, ignored):
        raise ValueError(
            f"{name}= governs how folds are drawn, but folds= already fixes them. "
            "Pass one or the other."
        )
    if options.reps > 1 and not is_random:
        raise ValueError(
            f"reps={options.reps} would repeat the same folds, because "
            f"{scheme.describe(first, units)} involves no chance. Drop reps=, or give a smaller k."
        )
    if options.reps * first.n > _MOST_PREDICTIONS:
        raise ValueError(
            f"reps={options.reps:,} would keep {options.reps * first.n:,} predictions, and the "
            f"limit is {_MOST_PREDICTIONS:,}. With {first.n:,} rows, a few repeats are enough."
        )
