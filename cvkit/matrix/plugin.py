"""The hooks of a plugin whose templates are matrix models."""

from typing import TYPE_CHECKING

import pandas as pd

from cvkit.common.arrays import Array
from cvkit.contract.description import Effects, Estimates, NewGroups
from cvkit.contract.design import Design
from cvkit.contract.hookspecs import hookimpl
from cvkit.contract.kinds import Kind
from cvkit.contract.solver import FoldSolver

if TYPE_CHECKING:
    from cvkit.matrix.fit import MatrixFit
    from cvkit.matrix.model import MatrixModel


class MatrixPlugin:
    """Subclass it, and add a `cvkit_describe` that returns ``MatrixModel(...).describe(name)``."""

    @hookimpl
    def cvkit_response(self, model: "MatrixModel", data: pd.DataFrame) -> Array:
        return model.response(data)

    @hookimpl
    def cvkit_refit(
        self,
        model: "MatrixModel",
        data: pd.DataFrame,
        formula: str | None,
        columns: tuple[str, ...] | None,
        edited: tuple[str, ...],
        clusters: Array | None,
        copies: Array | None,
        coefficients: Array | None,
    ) -> "MatrixFit":
        if coefficients is not None:
            return model.with_coefficients(data, formula, columns, edited, coefficients)
        if copies is not None and clusters is not None:
            model = model.adapting(lambda estimator: estimator.with_copies(copies, clusters))
        return model.refit(data, formula, columns, edited)

    @hookimpl
    def cvkit_predict(
        self,
        model: "MatrixFit",
        data: pd.DataFrame,
        kind: Kind,
        random_effects: bool,
        new_groups: NewGroups,
        edited: tuple[str, ...],
    ) -> Array:
        return model.predict_frame(data, kind, Effects(random_effects, new_groups), edited)

    @hookimpl
    def cvkit_estimates(self, model: "MatrixFit") -> Estimates:
        return model.estimates()

    @hookimpl
    def cvkit_design(
        self, model: "MatrixModel", data: pd.DataFrame, formula: str | None, edited: tuple[str, ...]
    ) -> Design:
        return model.design(data, formula, edited)

    @hookimpl
    def cvkit_fold_solver(
        self,
        model: "MatrixModel",
        data: pd.DataFrame,
        approximate: bool,
        random_effects: bool,
        new_groups: NewGroups,
    ) -> FoldSolver:
        return model.solver(data, approximate, Effects(random_effects, new_groups))
