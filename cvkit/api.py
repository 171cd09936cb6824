"""The three calls."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Unpack, overload

from cvkit.common.checks import check_choice
from cvkit.common.errors import CVWarning
from cvkit.common.frames import as_frame
from cvkit.common.notes import Note, listing
from cvkit.contract.description import NewGroups
from cvkit.models import registry
from cvkit.results.assembling import assemble, assemble_comparison
from cvkit.results.comparison import Comparison
from cvkit.results.repeated import RepeatedResult
from cvkit.results.single import CVResult
from cvkit.running.execution import Entry, execute
from cvkit.running.external import execute_on_new_rows
from cvkit.running.options import IntervalKind, Keywords, Method, Options
from cvkit.selection.best_of import BestOf, named_models
from cvkit.selection.procedure import Selected, Steps, read_steps


@overload
def cv(
    model: Any, data: Any = None, *, reps: Literal[1] = 1, **options: Unpack[Keywords]
) -> CVResult: ...
@overload
def cv(
    model: Any, data: Any = None, *, reps: int, **options: Unpack[Keywords]
) -> RepeatedResult: ...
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
    method: Method = "auto",
    new_groups: NewGroups = "average",
    adjust: bool | None = None,
    interval: IntervalKind = "auto",
    level: float = 0.95,
    plugin: str | None = None,
    n_jobs: int | None = None,
    progress: bool | Literal["auto"] = "auto",
) -> CVResult | RepeatedResult:
    """Cross-validate a fitted model, or a whole way of choosing one.

    Examples:
        >>> fit = smf.logit("works ~ age + income", data).fit()
        >>> result = cvkit.cv(fit, criterion=["brier", "auc"], seed=1)
        >>> result.value, result["auc"].confint

    Args:
        model: A fitted model that some plugin claims; a `BestOf`; or a function of the training
            frame that returns such a fit or a predictor ``f(frame) -> predictions``.
        data: The user's frame. A function needs it. A fit does not, unless other arguments name
            columns that the fit does not hold.
        response: The response's column, for a function or a scikit-learn estimator. A plugin
            may take several columns, such as ``(time, event)``.
        criterion: A name, a function ``(y, yhat) -> float``, a `casewise` loss, or a list of
            these. By default ``"mse"``, or ``"bayes_rule"`` for three or more classes, unless
            the model has a default of its own. The names
            are mse, rmse, mae, median_absolute_error, r2, bayes_rule, brier, log_score, deviance,
            auc, calibration_slope, calibration_intercept and oe_ratio; and, with a number after
            the @, pinball@0.9, coverage@0.95, tweedie@1.5, sensitivity@0.2, specificity@0.2 and
            net_benefit@0.2. Plugins add more.
        k: The number of folds, or ``"loo"``. By default 10; with ``clusters``, one each.
        folds: In place of ``k``: a scheme, such as `Bootstrap` or `Rolling`, or its name; a
            label for each row; a column's name; a list of test positions; a list of
            ``(train, test)`` positions; or a scikit-learn splitter.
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
        interval: ``"auto"`` corrects for skewness where there are rows enough, and otherwise
            gives the nested interval if that is cheap. ``"skew-corrected"`` gives its
            first choice at any size. ``"normal"`` always gives the symmetric
            interval, and ``"nested"`` always runs nested cross-validation.
        level: The interval's confidence level.
        plugin: The plugin to use, where several claim the model.
        n_jobs: The number of joblib workers; -1 for all cores.
        progress: ``"auto"`` shows a bar only when a run is slow and someone is watching.

    Returns:
        A `CVResult`; or with ``reps`` above one, a `RepeatedResult`. Its ``value`` is the
        estimate, with ``se`` and ``confint``; ``full`` is the criterion on the rows fitted;
        ``predictions`` are the held-out ones; ``model`` is the fit to all rows; and ``notes`` say
        what else you should know. Print it for a summary.
    """
    options = Options(
        response=response, criterion=criterion, k=k, folds=folds, reps=reps, seed=seed,
        clusters=clusters, stratify=stratify, weights=weights, select=select, method=method,
        new_groups=new_groups, adjust=adjust, interval=interval, level=level, plugin=plugin,
        n_jobs=n_jobs, progress=progress,
    )  # fmt: skip
    if type(model) in (dict, list, tuple):
        raise TypeError(
            f"The model is a {type(model).__name__}. Use cvkit.compare(models) to compare "
            "several, or cvkit.cv(cvkit.BestOf(models)) to cross-validate choosing among them."
        )
    registry.warn_of_broken_plugins()
    result, notes = assemble(execute({None: _entry(model, select)}, data, options)[None])
    _warn(notes)
    return result


@overload
def compare(  # type: ignore[overload-overlap]
    models: Mapping[Any, Any] | Sequence[Any],
    data: Any = None,
    *,
    reference: Any = None,
    simplest: Literal["first", "last"] | None = None,
    reps: Literal[1] = 1,
    **options: Unpack[Keywords],
) -> Comparison[CVResult]: ...
@overload
def compare(
    models: Mapping[Any, Any] | Sequence[Any],
    data: Any = None,
    *,
    reference: Any = None,
    simplest: Literal["first", "last"] | None = None,
    reps: int,
    **options: Unpack[Keywords],
) -> Comparison[RepeatedResult]: ...
def compare(
    models: Mapping[Any, Any] | Sequence[Any],
    data: Any = None,
    *,
    reference: Any = None,
    simplest: Literal["first", "last"] | None = None,
    **options: Any,
) -> Comparison[Any]:
    """Cross-validate several models on the same folds.

    They may be of any classes, but must share their rows and their response. To give one of them
    steps of its own, wrap it in `Selected`.

    Args:
        models: The models by name, or a list of them.
        data: As for `cv`.
        reference: The name of the model that differences are from; by default the best.
        simplest: For ``one_se``: whether the simplest model is listed ``"first"`` or ``"last"``.
            By default it is the one with fewest parameters.
        **options: As for `cv`.
    """
    checked, named = Options.of("compare", **options), named_models(models)
    check_choice("simplest", simplest, (None, "first", "last"))
    if reference is not None and reference not in named:
        raise ValueError(
            f"reference={reference!r} is not one of the models. Use one of "
            f"{listing(list(map(repr, named)), 12)}."
        )
    registry.warn_of_broken_plugins()
    against = () if reference is None else (reference,)
    entries = {name: _entry(model, checked.select) for name, model in named.items()}
    comparison, notes = assemble_comparison(
        execute(entries, data, checked, against), against, simplest
    )
    _warn(notes)
    return comparison


def validate(
    model: Any,
    data: Any,
    *,
    response: Any = None,
    criterion: Any = None,
    clusters: Any = None,
    weights: Any = None,
    level: float = 0.95,
) -> CVResult:
    """Score a fitted model, or a published rule, on new rows. Nothing is fitted.

    Args:
        model: A fit, such as a result's ``model``; or a function that predicts a frame.
        data: The new rows.
        response: The response's column. A fit made from a formula knows it already.
        criterion: As for `cv`.
        clusters: Column names or labels, which the standard errors count.
        weights: As for `cv`.
        level: The intervals' confidence level.
    """
    if isinstance(model, CVResult | RepeatedResult):
        raise TypeError("The model is a result. Pass its fit: cvkit.validate(result.model, data).")
    options = Options(
        response=response, criterion=criterion, clusters=clusters, weights=weights, level=level
    )
    registry.warn_of_broken_plugins()
    result, notes = assemble(execute_on_new_rows(model, as_frame(data), options))
    _warn(notes)
    assert isinstance(result, CVResult)
    return result


def _entry(model: Any, select: Any) -> Entry:
    """The model to claim, and its own steps followed by the run's."""
    steps = read_steps(select)
    while isinstance(model, Selected | BestOf):
        if isinstance(model, BestOf):
            model, steps = next(iter(model.models.values())), [model, *steps]
        else:
            model, steps = model.model, [*read_steps(model.select), *steps]
    return Entry(model, Steps(steps) if steps else None)


def _warn(notes: list[Note]) -> None:
    for each in notes:
        if each.warn:
            warnings.warn(each.text, CVWarning, stacklevel=3)
