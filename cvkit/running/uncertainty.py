"""Which interval a figure gets, and the nested intervals of a whole call."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

from cvkit.common.arrays import Array
from cvkit.common.errors import FoldError
from cvkit.common.notes import collecting, note
from cvkit.contract.folds import Folds
from cvkit.fitting.parallel import Workers
from cvkit.running.candidate import Candidate
from cvkit.running.evaluation import Evaluation
from cvkit.running.plan import Plan
from cvkit.scoring import nested
from cvkit.scoring.figures import Figures, interval_around
from cvkit.scoring.intervals import Interval
from cvkit.scoring.scorer import Scorer

# Below these, the coverage study finds an interval from the standard error too narrow.
_FEWEST_ROWS, _FEWEST_ROWS_PER_PARAMETER, _FEWEST_UNITS = 400, 20, 30
# The nested interval's 1,375 fits take about a second at this many rows times parameters.
_CHEAP_CELLS = 40_000


def with_interval(
    figures: Figures,
    scorer: Scorer,
    candidate: Candidate,
    plan: Plan,
    kind: str | None,
    level: float,
    nestable: bool,
) -> Figures:
    """The figures with their interval, or the promise of a nested one, or the reason for none.

    Args:
        nestable: Whether a nested interval may be given.
    """
    spread, partition = figures.spread, plan.first.is_partition
    if kind is None:
        return figures
    if not (scorer.casewise or scorer.criterion.influence):
        return figures._replace(no_interval=f"{scorer.name!r} has no standard error")
    if not (partition or plan.scheme.has_interval):
        return figures._replace(no_interval="the splits do not partition the rows")
    if spread is None:
        return figures._replace(no_interval=f"the standard error of {scorer.name!r} is not finite")
    if kind == "nested" and partition:
        if scorer.casewise:
            return figures._replace(nested=nestable)
        return figures._replace(no_interval=f"{scorer.name!r} has no loss for each row to nest")
    if kind == "auto" and spread.counting == "rows":
        if not candidate.is_independent and plan.scheme.holds_out_clusters:
            reason = "the model's rows are not independent; pass clusters="
            return figures._replace(no_interval=reason)
        if partition and (too_few := _too_few_rows(candidate)):
            is_small = candidate.most_parameters is not None or candidate.model.n < _FEWEST_ROWS
            instead = "nested" if scorer.casewise and is_small else "skew-corrected"
            reason = f"{too_few}; try interval={instead!r}"
            return figures._replace(no_interval=reason, nested=nestable and scorer.casewise)
    if kind != "normal" and not spread.se:
        return figures._replace(no_interval=f"{scorer.name!r} does not vary in these rows")
    if spread.counting == "clusters" and spread.df + 1 < _FEWEST_UNITS:
        note(f"With only {spread.df + 1} clusters, the interval may cover less often than it says.")
    centre = figures.value if figures.adjusted is None else figures.adjusted
    return figures._replace(
        interval=interval_around(scorer, centre, spread, level, kind != "normal")
    )


def _too_few_rows(candidate: Candidate) -> str | None:
    n, parameters = candidate.model.n, candidate.most_parameters
    if n < _FEWEST_ROWS:
        return f"the usual one is too narrow below {_FEWEST_ROWS} rows"
    if parameters is None:
        return "the model's number of parameters is unknown"
    if _FEWEST_ROWS_PER_PARAMETER * parameters > n:
        return f"the usual one needs {_FEWEST_ROWS_PER_PARAMETER} rows per parameter"
    return None


def nests_cheaply(candidate: Candidate, plan: Plan, evaluation: Evaluation) -> bool:
    """Whether a fast path makes the nested interval cheap, judged by size and not by the clock."""
    n, parameters = candidate.model.n, candidate.most_parameters
    if parameters is None or candidate.loop.solver(plan.first).refits:
        return False
    # A fast path that declines whole folds would decline most of those without two folds.
    declines = evaluation.held_out[0].refitted.mean() > 0.1
    return not declines and max(20, 2 * parameters) <= n <= _CHEAP_CELLS / max(parameters, 1)


class NestedStudy:
    """The nested intervals of some candidates and of their differences, worked out together.

    Args:
        references: For the place of each casewise criterion, the model that others are set against.
    """

    def __init__(
        self,
        candidates: Mapping[Any, Candidate],
        references: Mapping[int, Any],
        plan: Plan,
        level: float,
    ) -> None:
        self._candidates, self._references = dict(candidates), references
        self._plan, self._level = plan, level

    def interval(self, name: Any, at: int, is_difference: bool = False) -> Interval | None:
        """For a mean loss, or its difference from the reference's; None if a fit failed."""
        return self._intervals.get((name, at, is_difference))

    @cached_property
    def _intervals(self) -> dict[tuple[Any, int, bool], Interval]:
        with collecting(), suppress(FoldError):
            return self._compute(Workers())
        return {}

    def compute_now(self, workers: Workers) -> None:
        """Work them out at once, with their notes and errors."""
        self._intervals = self._compute(workers)

    def _compute(self, workers: Workers) -> dict[tuple[Any, int, bool], Interval]:
        candidates, references, plan = self._candidates, self._references, self._plan
        own = [(name, at) for name in candidates for at in references]
        rivals = [
            (name, at)
            for name, at in own
            if references[at] in candidates and name != references[at]
        ]

        def losses_of(folds: Folds) -> list[tuple[Array, Array | None]]:
            losses: dict[tuple[Any, int], Any] = {}
            for name, candidate in candidates.items():
                found = candidate.loop.run(folds, workers)
                for each in filter(lambda each: each.warn, found.notes):
                    note(
                        f"In the nested interval's fits: {each.text}", topic=each.topic or each.text
                    )
                for at in references:
                    scorer = candidate.scorers[at]
                    losses[name, at] = scorer.influences(
                        found.predictions[scorer.source], folds.rows, None
                    )
            differences = [losses[name, at] - losses[references[at], at] for name, at in rivals]
            weights = [candidates[name].scorers[at].weights for name, at in own + rivals]
            return list(zip([*losses.values(), *differences], weights, strict=True))

        entropy = plan.fit_options.entropy
        intervals = nested.nested_intervals(
            losses_of, plan.first.n, plan.units, entropy, self._level
        )
        keys = [(*key, False) for key in own] + [(*key, True) for key in rivals]
        self._candidates = {}  # a pickled result then holds only its own
        return dict(zip(keys, intervals, strict=True))
