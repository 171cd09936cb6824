"""The hooks that a plugin may implement. An implementation names only the arguments it needs.

Rows go by position. Each ``data`` that the core passes after `cvkit_describe` is a subset of
``ModelInfo.data`` whose index holds positions in it, so a plugin can find a row's weight or
offset. A position may appear more than once. ``edited`` names the columns whose values a
selection step has replaced; a plugin that slices arrays of its own must read those from ``data``.
"""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any

import pluggy
from numpy.typing import ArrayLike
from pandas import DataFrame

from cvkit.common.arrays import Array
from cvkit.contract.criteria import Criterion
from cvkit.contract.protocols import Design, Estimates, FoldSolver, Kind, ModelInfo, NewGroups

hookspec = pluggy.HookspecMarker("cvkit")
hookimpl = pluggy.HookimplMarker("cvkit")


@hookspec(firstresult=True)
def cvkit_describe(
    model: Any, data: DataFrame | None, response: str | None, reserved: tuple[str, ...]
) -> ModelInfo | None:
    """Claim ``model`` by describing it, or return None.

    Called on every plugin, in tiers: ``tryfirst``, plain, then ``trylast``. It is the only hook
    that needs a type guard, and the guard should import nothing heavy. ``data`` and
    ``response`` are what the user passed, if anything. ``reserved`` names the columns given as
    ``clusters``, ``folds`` or ``weights``, which a model must not adopt as predictors.
    """


@hookspec(firstresult=True)
def cvkit_response(model: Any, data: DataFrame) -> ArrayLike:
    """Return the response of each row, on the scale of the predictions.

    Called once, with all rows. A model with ``classes`` returns labels.
    """


@hookspec(firstresult=True)
def cvkit_refit(
    model: Any,
    data: DataFrame,
    formula: str | None,
    columns: tuple[str, ...] | None,
    edited: tuple[str, ...],
    clusters: Array | None,
) -> Any:
    """Fit ``formula`` to ``data`` with the settings of ``model``.

    Called per fold. Return a new fit and leave both arguments unchanged. ``data`` holds
    training rows only: learn knots, scales and variances again from it. ``formula`` is the
    model's own unless a selection step changed it. ``columns`` is None unless a step chose
    among the columns of your `cvkit_design`. ``clusters`` numbers each row's cluster, if the
    user gave any, for a model that tunes itself on inner folds. If the fit has a method
    ``unwrap()``, users get what that returns as ``result.model``.
    """


@hookspec(firstresult=True)
def cvkit_predict(
    model: Any,
    data: DataFrame,
    kind: Kind,
    random_effects: bool,
    new_groups: NewGroups,
    edited: tuple[str, ...],
) -> ArrayLike:
    """Predict each row of ``data`` from the fit ``model``.

    ``kind`` is one of ``ModelInfo.kinds``: the ``"mean"``; a ``"probability"`` for each class;
    the ``"log_density"`` or the unit ``"deviance"`` of the row's response. Only those last two
    may read the response, and no prediction may depend on another row. A mixed model uses the
    estimated effects of groups it has seen if ``random_effects`` is true; ``new_groups`` says
    what stands in for an effect that is not used.
    """


@hookspec(firstresult=True)
def cvkit_estimates(model: Any) -> Estimates | None:
    """Return the coefficients and log-likelihood of the fit ``model``.

    Optional. It feeds ``fold_coefficients``, and lets `Stepwise` work through refits.
    """


@hookspec(firstresult=True)
def cvkit_design(
    model: Any, data: DataFrame, formula: str | None, edited: tuple[str, ...]
) -> Design | None:
    """Return the model matrix of ``formula``, learned from and evaluated on ``data``.

    Optional. It lets selection procedures search on arrays.
    """


@hookspec(firstresult=True)
def cvkit_fold_solver(
    model: Any,
    data: DataFrame,
    approximate: bool,
    random_effects: bool,
    new_groups: NewGroups,
    clusters: Array | None,
) -> FoldSolver | None:
    """Return a fast path for cross-validating the rows of ``data``, or None.

    Optional. ``data`` is all rows, or one training fold during an inner cross-validation; the
    splits number its rows from zero. The solver must give what `cvkit_refit` and
    `cvkit_predict` would, unless ``approximate`` allows one Newton step from the full fit.
    """


@hookspec
def cvkit_criteria() -> Mapping[str, Criterion]:
    """Return criteria by name. Called on every plugin, once."""
    return {}


@hookspec(firstresult=True)
def cvkit_adapt_criterion(criterion: Any) -> Criterion | None:
    """Turn another library's metric, scorer or name for one into a criterion, or return None.

    Called on every plugin, for each function or object given as ``criterion=`` and for each name
    that no catalogue holds.
    """


@hookspec(firstresult=True)
def cvkit_worker_settings() -> Callable[[], AbstractContextManager[Any]] | None:
    """Return what makes a context in which a library's global settings are as they are now.

    Called on every plugin before a parallel run. Each worker enters the context while it fits.
    """


@hookspec
def cvkit_selection_procedures() -> Mapping[str, Callable[..., Any]]:
    """Return, by name, what makes a selection step when called with no arguments.

    Called on every plugin, once.
    """
    return {}
