"""A mixed model that cvkit can fit to any of its rows."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial
from typing import Any, cast

import pandas as pd

from cvkit import ModelInfo, kit, note
from cvkit_mixed.estimator import MixedEstimator
from cvkit_mixed.response import response_parts
from cvkit_mixed.terms import FormulaColumns, StoredColumns


class MixedModel(kit.MatrixModel):
    """The template of a mixed model."""

    @property
    def mixed(self) -> MixedEstimator:
        """The estimator."""
        return cast(MixedEstimator, self.estimator)

    def describe(self, name: str, **fields: Any) -> ModelInfo:
        settings: dict[str, Any] = {
            "groups": tuple(factor.name for factor in self.mixed.factors),
            "n_parameters": len(self.predictors.names)
            + self.mixed.n_variance_parameters
            + self.mixed.n_other_parameters,
            "standalone": lambda: replace(self.full, standalone=True),
        } | fields
        describe = partial(super().describe, name, **settings)

        def on_rows(frame: pd.DataFrame, response: Any) -> ModelInfo:
            info = describe(standalone=lambda: _for_validation(settings["standalone"]()))
            assert info.on_rows is not None
            return info.on_rows(self._usable_rows(frame), response)

        return describe(on_rows=on_rows)

    def _usable_rows(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Without the rows that lack a value which only the mixed model reads."""
        named = [self.mixed.sources.get(name) for name in ("offset", "exposure", "weights")]
        reads = {column for term in self.mixed.terms for column in term.reads}.union(named)
        return frame.dropna(subset=[column for column in frame.columns if column in reads])

    def info(self, data: pd.DataFrame | None) -> ModelInfo:
        """What `cvkit_describe` returns. ``data`` may add columns, such as the clusters."""
        fields: dict[str, Any] = {}
        if data is not None:
            source, rows, _ = self.predictors.sample
            places = kit.locate(source.index, data, rows)
            fields = {"source": data, "rows": places if rows is None else places[rows]}

        def prepare() -> ModelInfo:
            self.predictors.check_rows_read(kit.names_in(self.specification.response))
            self.check_random_terms()
            return self.describe(self.mixed.title, **fields)

        return self.describe(self.mixed.title, prepare=prepare, **fields)

    def check_random_terms(self) -> None:
        """Note each random-effect column that a fold cannot make from its training rows alone."""
        for term in self.mixed.terms:
            if isinstance(term, FormulaColumns):
                term.predictors.check_rows_read(kit.names_in(self.specification.response))
            elif isinstance(term, StoredColumns) and term.unrecovered:
                note(
                    f"The fit does not record how to evaluate {kit.listing(term.unrecovered)} in "
                    "its random effects, so every fold uses the values from all rows. If that "
                    "learns from the data, fit the model with cvkit_mixed.lmm().",
                    warn=True,
                )

    def refit(
        self,
        data: pd.DataFrame,
        formula: str | None = None,
        columns: tuple[str, ...] | None = None,
        edited: tuple[str, ...] = (),
    ) -> kit.MatrixFit:
        for factor in self.mixed.factors:
            reads = set(factor.groups or ()).union(*(term.reads for term in factor.terms))
            _refuse_edits(edited, reads, f"the random effects of {factor.name}")
        if self.mixed.inflation is not None:
            _refuse_edits(edited, self.mixed.inflation.reads, "the terms of zero_inflation")
        if formula is not None and self.specification.formula is not None:
            ours, theirs = kit.parse(self.specification.formula).random, kit.parse(formula).random
            if theirs and set(ours) != set(theirs):
                raise ValueError(
                    f"The formula {formula!r} changes the random effects, but selection chooses "
                    "among fixed effects only. Choose among whole fits with cvkit.BestOf."
                )
        return super().refit(data, formula, columns, edited)


def _refuse_edits(edited: Collection[str], reads: Collection[str], readers: str) -> None:
    if clash := set(reads).intersection(edited):
        raise ValueError(
            f"The column {clash.pop()!r} cannot be transformed, because {readers} use it. "
            "Give them a copy of that column."
        )


def _for_validation(fit: kit.MatrixFit) -> kit.MatrixFit:
    specification = fit.specification
    estimator = cast(MixedEstimator, specification.estimator).for_validation()
    parts = response_parts(specification.response)
    response = " + ".join(parts) if len(parts) > 1 else specification.response
    return replace(
        fit, specification=specification._replace(estimator=estimator, response=response)
    )
