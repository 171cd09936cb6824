"""A model with its own steps and scorers, made ready for the fold loop."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from cvkit.common.arrays import Array
from cvkit.common.notes import note
from cvkit.contract.criteria import Criterion
from cvkit.contract.folds import Folds, Resamples
from cvkit.contract.kinds import LABEL, MEAN, Kind, PredictionKind
from cvkit.contract.scheme import Scheme
from cvkit.fitting.fold_loop import FoldLoop
from cvkit.fitting.on_rows import ModelOnRows
from cvkit.fitting.refitting import Procedure
from cvkit.fitting.transformed import TransformedFit
from cvkit.models.claimed import ClaimedModel
from cvkit.scoring.scorer import Scorer

_MOST_PREDICTIONS = 10**8  # that the bias adjustment may cost without being asked for
_MOST_COEFFICIENTS = 2**20  # that are kept before anyone asks for them


class Candidate:
    """One entry of a comparison, or the one model of `cvkit.cv`.

    Args:
        alternatives: The models that the procedure may put in the place of this one.

    Attributes:
        chosen: The outcome of the procedure on all rows.
        main_source: The kind from which a result's ``predictions`` are derived.
        loop: The loop that gives held-out predictions and nothing more.
    """

    def __init__(
        self,
        whole: ModelOnRows,
        criteria: Sequence[Criterion],
        procedure: Procedure | None = None,
        alternatives: Sequence[ClaimedModel] = (),
    ) -> None:
        self.whole = whole = replace(whole, options=whole.options._replace(criterion=criteria[0]))
        self.model, self.procedure = whole.model, procedure
        self._models = [whole.model, *alternatives]
        self.scorers = tuple(self._scorer(criterion) for criterion in criteria)
        self.main_source = self._source(self.model.response.main_kind)
        self.chosen = whole if procedure is None else procedure(whole)
        kinds = dict.fromkeys([self.main_source, *(each.source for each in self.scorers)])
        self.loop = FoldLoop.of(whole, tuple(kinds), procedure)

    def _scorer(self, criterion: Criterion) -> Scorer:
        scorer, *_ = (Scorer.of(criterion, each, self.whole.units.weights) for each in self._models)
        return (
            scorer if len(self._models) == 1 else replace(scorer, source=self._source(scorer.kind))
        )

    def _source(self, kind: PredictionKind) -> PredictionKind:
        """What to ask for. Models that offer different kinds each derive this one themselves."""
        first, *others = {each.source_of(kind) for each in self._models}
        if first is None and not others:
            raise ValueError(
                f"{self.model.name} offers no prediction of kind {str(kind)!r}, which its response "
                f"needs. It offers {', '.join(self.model.kinds)}."
            )
        if first is not None and not others:
            return first
        return LABEL if kind == MEAN and "classes" in self.model.response.types else kind

    @property
    def is_independent(self) -> bool:
        """Whether every model that it may fit takes its rows to be independent."""
        return all(each.info.independent and not each.info.groups for each in self._models)

    @property
    def most_parameters(self) -> int | None:
        """The number of parameters in the largest model that it may fit, if that is known."""
        counts = [each.info.n_parameters for each in self._models]
        return None if None in counts else max(counts)  # type: ignore[type-var]

    def fitted(self, kind: Kind) -> Array:
        """The predictions of the fit to all rows, for those rows."""
        values = None if self.loop.fast is None else self.loop.fast.fitted(kind)
        return self.chosen.predict(kind, None, self.model.response) if values is None else values

    def whole_loop(self, scheme: Scheme, first: Folds, reps: int, adjust: bool | None) -> FoldLoop:
        """The loop that also gives what the scheme, the adjustment and the coefficients need."""
        solver, scorers = self.loop.solver(first), self.scorers
        adjusted = []
        if adjust is not False and first.is_partition:
            adjusted = [at for at, each in enumerate(scorers) if each.is_mean]
        classes = self.model.response.classes if "classes" in self.model.response.types else None
        predictions = len(first) * first.n * (1 if classes is None else len(classes))
        quadratic = len(first) > 100 and predictions > _MOST_PREDICTIONS
        if adjust is None and quadratic and not solver.refits:
            cheap = [at for at in adjusted if solver.closed_form and scorers[at].is_squared_error]
            if len(cheap) < len(adjusted):
                note(
                    f"The bias adjustment was skipped: it would score {len(first):,} fits on "
                    f"{first.n:,} rows each, and is tiny with so many folds. Pass adjust=True "
                    "to compute it."
                )
            adjusted = cheap
        parts = [tuple(scheme.rescoring(each.criterion)) for each in scorers]
        cells = reps * len(first) * len(solver.coefficient_names)
        grouped = solver is not self.loop.fast and solver is not self.loop.refitter
        return replace(
            self.loop,
            scorers=scorers,
            adjusted=tuple(adjusted),
            rescored=tuple((at, each) for at, each in enumerate(parts) if each),
            fitted=self.fitted(self.main_source) if isinstance(first, Resamples) else None,
            coefficients=solver.refits or (cells <= _MOST_COEFFICIENTS and not grouped),
        )

    def paired_with(self, scorer: Scorer, row: int) -> Array:
        """The full fit's predictions for all rows, had each of them the response of one row."""
        response, rows = self.model.response, np.full(self.model.n, row)
        source = scorer.source
        if source.reads_response and "binary" in response.types and self.model.info.trials is None:
            source = self.main_source  # the mean is the whole distribution
        if not source.reads_response:
            return replace(scorer, source=source).yhat(self._fitted_once(source), rows)
        column, chosen = response.name, self.chosen
        if column not in chosen.data.columns or chosen.edits:
            raise ValueError(
                f"The .632+ estimator of {scorer.name!r} needs a response that is a plain column, "
                f"and {column} is not. Use estimator='optimism', or a criterion of the mean."
            )
        frame = chosen.data.assign(**{column: chosen.data[column].array.take(rows)})
        return chosen.model.predict(chosen.fit, frame, source, chosen.options.effects, (column,))

    def _fitted_once(self, kind: Kind) -> Array:
        if kind not in self._fitted:
            self._fitted[kind] = self.fitted(kind)
        return self._fitted[kind]

    @cached_property
    def _fitted(self) -> dict[Kind, Array]:
        return {}

    @property
    def fit(self) -> Any:
        """The fit to all rows, as the user gets it."""
        chosen = self.chosen
        original = chosen.rows is None and chosen.is_unchanged
        given = chosen.model.fit if original else None
        fit = chosen.fit if given is None else given
        fit = fit.unwrap() if hasattr(type(fit), "unwrap") else fit
        return TransformedFit(fit, chosen.edits, chosen.selection.powers) if chosen.edits else fit
