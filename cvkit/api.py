"""The two calls."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import Any, Literal

from cvkit.common.errors import CVWarning
from cvkit.common.notes import Note
from cvkit.contract.protocols import NewGroups
from cvkit.models import registry
from cvkit.results.comparison import Comparison
from cvkit.running.execution import Validation
from cvkit.running.options import Options
from cvkit.selection.best_of import BestOf, named_models


def cv(
    model: Any,
    data: Any = None,
    *,
    response: Any = None,
    criterion: Any = None,
    k: int | Literal["loo"] | None = None,
    folds: Any = None,
    reps: int = 1,
    seed: Any = None,
    clusters: Any = None,
    stratify: Any = None,
    weights: Any = None,
    select: Any = None,
    method: Literal["auto", "refit", "approximate"] = "auto",
    new_groups: NewGroups = "average",
    adjust: bool | None = None,
    interval: Literal["auto", "normal", "nested"] | None = "auto",
    level: float = 0.95,
    plugin: str | None = None,
    n_jobs: int | None = None,
    progress: bool | Literal["auto"] = "auto",
) -> Any:
    """Cross-validate a fitted model, or a whole way of choosing one.

    Args:
        model: A fitted model that some plugin claims; a `BestOf`; or a function of the training
            frame that returns such a fit or a predictor ``f(frame) -> predictions``.
        data: The user's frame. A function needs it. A fit does not, unless other arguments name
            columns that the fit does not hold.
        response: The response's column, for a function or a scikit-learn estimator.
        criterion: A name, a function ``(y, yhat) -> float``, a `casewise` loss, or a list of
            these. By default ``"mse"``, or ``"bayes_rule"`` for three or more classes.
        k: The number of folds, or ``"loo"``. By default 10; with ``clusters``, one each.
        folds: In place of ``k``: a label for each row, a column's name, a list of test
            positions, a list of ``(train, test)`` positions, or a scikit-learn splitter.
        reps: How many random partitions to average over.
        seed: An int, a numpy ``Generator``, or `RSeed` for R's folds. By default one is drawn,
            and the result reports it.
        clusters: Column names or labels. Clusters are held out whole, and counted in the
            standard error.
        stratify: True for the response, a column's name, or labels, to spread evenly over folds.
        weights: Weights for the score: a column's name or values. By default the model's
            frequency weights, if any. Precision weights enter only the fit.
        select: A procedure's name, a step, or a list of steps, run afresh in every fold.
        method: ``"auto"`` gives what refitting gives, by the fastest exact route. ``"refit"``
            always refits. ``"approximate"`` allows one Newton step from the full fit.
        new_groups: What a mixed model predicts for a group that it may not use: the
            ``"average"`` over the random effects, or the value with them at ``"zero"``.
        adjust: Whether to compute the bias adjustment. By default it is computed, unless that
            alone would make the run quadratic in a large number of rows.
        interval: ``"auto"`` gives the normal or cluster interval where it can be trusted;
            ``"normal"`` gives it always; ``"nested"`` runs nested cross-validation.
        level: The interval's confidence level.
        plugin: The plugin to use, where several claim the model.
        n_jobs: The number of joblib workers; -1 for all cores.
        progress: ``"auto"`` shows a bar only when a run is slow and someone is watching.

    Returns:
        A `CVResult`; or with ``reps`` above one, a `RepeatedResult`.
    """
    arguments = locals()
    options = Options(**{field.name: arguments[field.name] for field in fields(Options)})
    if isinstance(model, BestOf):
        options = replace(options, select=[model, *options.steps()])
        model = next(iter(model.models.values()))
    elif isinstance(model, dict | list | tuple) and type(model).__module__ == "builtins":
        raise TypeError(
            f"The model is a {type(model).__name__}. Use cvkit.compare(models) to compare "
            "several, or cvkit.cv(cvkit.BestOf(models)) to cross-validate choosing among them."
        )
    registry.warn_of_broken_plugins()
    result, notes = Validation({None: model}, data, options).result(None)
    _warn(notes)
    return result


def compare(
    models: Mapping[Any, Any] | Sequence[Any], data: Any = None, **options: Any
) -> Comparison:
    """Cross-validate several models on the same folds.

    They may be of any classes, but must share their rows and their response.

    Args:
        models: The models by name, or a list of them.
        data: As for `cv`.
        **options: As for `cv`.
    """
    if unknown := options.keys() - {field.name for field in fields(Options)}:
        raise TypeError(f"compare() has no option {unknown.pop()!r}. It takes those of cvkit.cv.")
    registry.warn_of_broken_plugins()
    comparison, notes = Validation(named_models(models), data, Options(**options)).comparison()
    _warn(notes)
    return comparison


def _warn(notes: list[Note]) -> None:
    for each in notes:
        if each.warn:
            warnings.warn(each.text, CVWarning, stacklevel=3)
