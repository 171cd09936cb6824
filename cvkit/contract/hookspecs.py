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
from cvkit.contract.description import Estimates, ModelInfo, NewGroups
from cvkit.contract.design import Design
from cvkit.contract.kinds import PredictionKind
from cvkit.contract.response import Response
from cvkit.contract.scheme import Scheme
from cvkit.contract.solver import FoldSolver

hookspec = pluggy.HookspecMarker("cvkit")
hookimpl = pluggy.HookimplMarker("cvkit")


@hookspec(firstresult=True)
def cvkit_describe(
    model: Any, data: DataFrame | None, response: Any, reserved: tuple[str, ...]
) -> ModelInfo | None:
    """Claim ``model`` by describing it, or return None.

    Called on every plugin, in tiers: ``tryfirst``, plain, then ``trylast``. It is the only hook
    that needs a type guard, and the guard should import nothing heavy. ``data`` and
    ``response`` are what the user passed, if anything. ``reserved`` names the columns given as
    ``clusters``, ``folds``, ``stratify`` or ``weights``, which a model must not adopt as
    predictors.
    """


@hookspec(firstresult=True)
def cvkit_response(model: Any, data: DataFrame) -> ArrayLike | Response:
    """Return the response of each row, on the scale of the predictions.

    Called once, with all rows. A model with ``classes`` returns labels. Anything other than one
    number or label for each row is a `Response` of the plugin's own.
    """


@hookspec(firstresult=True)
def cvkit_refit(
    model: Any,
    data: DataFrame,
    formula: str | None,
    columns: tuple[str, ...] | None,
    edited: tuple[str, ...],
    clusters: Array | None,
    copies: Array | None,
    coefficients: Array | None,
) -> Any:
    """Fit ``formula`` to ``data`` with the settings of ``model``.

    Called per fold. Return a new fit and leave both arguments unchanged. ``data`` holds
    training rows only: learn knots, scales and variances again from it. ``formula`` is the
    model's own unless a selection step changed it. ``columns`` is None unless a step chose
    among the columns of your `cvkit_design`. ``clusters`` numbers each row's cluster, if the
    user gave any, for a model that tunes itself on inner folds. If the fit has a method
    ``unwrap()``, users get what that returns as ``result.model``.

    Where a cluster was drawn more than once, ``copies`` says which copy each row is in, from
    zero, and each copy is a group of its own. If the hook does not name ``copies``, the core
    gives the copies new labels in ``data``. ``coefficients`` is None unless a step has already
    estimated them, for the design's columns; then estimate only what else predictions need.
    """


@hookspec(firstresult=True)
def cvkit_predict(
    model: Any,
    data: DataFrame,
    kind: PredictionKind,
    random_effects: bool,
    new_groups: NewGroups,
    edited: tuple[str, ...],
) -> ArrayLike:
    """Predict each row of ``data`` from the fit ``model``.

    ``kind`` is one of ``ModelInfo.kinds``. Only a kind that ``reads_response`` may do so, and no
    prediction may depend on another row. A mixed model uses the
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
def cvkit_criteria() -> Mapping[str, Criterion | Callable[[float], Criterion]]:
    """Return criteria by name. Called on every plugin, once.

    Under a name such as ``"pinball@q"``, give a function that makes the criterion from the
    number which the user writes after the ``@``.
    """
    return {}


@hookspec
def cvkit_schemes() -> Mapping[str, Callable[[], Scheme]]:
    """Return, by name, what makes a scheme when called with no arguments.

    Called on every plugin, once.
    """
    return {}


@hookspec(firstresult=True)
def cvkit_read_response(response: Any, data: DataFrame) -> Response | None:
    """Read a ``response=`` that is not one column, such as a pair of names, or return None.

    Called on every plugin, when the model is a function of the training rows.
    """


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
