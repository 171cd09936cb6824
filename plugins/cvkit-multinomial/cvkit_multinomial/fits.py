"""Reading a fitted MNLogit or OrderedModel."""

from typing import Any

import numpy as np
import pandas as pd

from cvkit import ModelInfo
from cvkit.kit import (
    STOPPED_SHORT,
    Array,
    Estimate,
    MatrixFit,
    StatsmodelsFit,
    collecting,
    parse,
)
from cvkit_multinomial.classifier import Classifier, FitState
from cvkit_multinomial.estimators import Multinomial, Ordered
from cvkit_multinomial.latent import Latent

# The information matrix of this many parameters takes 200 MB.
MAX_PARAMETERS = 5000
# The recorded options that decide where a search ends.
_SEARCH_OPTIONS = ("maxiter", "maxfun", "gtol", "xtol", "ftol", "tol", "pgtol", "min_method")


def describe_multinomial(result: Any, data: pd.DataFrame | None) -> ModelInfo:
    fit, model = StatsmodelsFit.of(result, data), result.model
    indicators = np.asarray(model.wendog)
    odd = (indicators[np.arange(len(indicators)), model.endog] != 1) | (indicators.sum(axis=1) != 1)
    if odd.any():
        raise ValueError(
            f"The response {fit.response} is not exactly one class in {odd.sum():,} rows: it is "
            "missing there, or holds counts or proportions. Fit the model to one labelled row "
            "per case."
        )
    used, y, classes = _classes(fit)
    table = np.column_stack([np.zeros(len(result.params)), np.asarray(result.params)])[:, used]
    estimate = Estimate(table[:, 1:] - table[:, :1])
    return _describe(fit, Multinomial({"y": y}, classes), estimate, "MNLogit")


def describe_ordered(result: Any, data: pd.DataFrame | None) -> ModelInfo:
    fit, model = _with_intercept(StatsmodelsFit.of(result, data)), result.model
    if "loglike" in vars(model):
        raise ValueError(
            "This OrderedModel was given its own loglike, which cvkit does not repeat. Pass a "
            "function of the training rows that fits it and returns a predictor."
        )
    used, y, classes = _classes(fit)
    cases = {"y": y}
    if model.offset is not None:
        cases["offset"] = np.zeros(len(y)) + model.offset
    parameters = np.asarray(result.params, dtype=float)
    with np.errstate(invalid="ignore"):  # an unused category can have an infinite threshold
        thresholds = model.transform_threshold_params(parameters)[used[:-1] + 1]
    coefficients = np.append(-thresholds[0], parameters[: len(fit.predictors.names) - 1])
    estimate = Estimate(coefficients[:, None], thresholds[1:] - thresholds[0])
    latent = Latent.of(model.distr)
    name = f"OrderedModel ({latent.name})"
    optimiser = {} if latent.log_concave else _optimiser(result, latent)
    return _describe(fit, Ordered(cases, classes, latent, optimiser), estimate, name)


def _optimiser(result: Any, latent: Latent) -> dict[str, Any]:
    """The arguments that repeat the user's search, for a likelihood with several maxima."""
    settings = result.mle_settings
    if not np.array_equal(settings["start_params"], result.model.start_params):
        raise ValueError(
            f"With distr={latent.name} the likelihood may have several maxima, so start_params "
            "can choose the fit, and cvkit cannot tell whether they came from held-out rows. Fit "
            "without them, or pass a function of the training rows that returns a predictor."
        )
    options = {name: settings[name] for name in _SEARCH_OPTIONS if name in settings}
    return options | {"method": settings["optimizer"]}


def _describe(
    fit: StatsmodelsFit, estimator: Classifier, estimate: Estimate, name: str
) -> ModelInfo:
    count = estimate.coefficients.size + len(estimate.others)
    if count > MAX_PARAMETERS:
        raise ValueError(
            f"This {name} has {count:,} parameters for its {len(estimator.classes):,} classes, "
            f"and cvkit takes at most {MAX_PARAMETERS:,}. Merge rare classes, or drop predictors."
        )
    _label_response(fit, estimator)

    def confirm(ours: MatrixFit) -> bool:
        if np.size(fit.result.params) == count:
            return fit.stays_at(ours)
        # A category that no row has gave the user's model more parameters, so build one without.
        with collecting():
            native = estimator.native(pd.DataFrame(ours.X), pd.Series(estimator.y), ours.estimate)
        return bool(abs(native.llf - estimator.log_likelihood(ours.X, ours.estimate)) < 1e-6)

    # statsmodels' Newton iteration can end in NaN, under separation or with an unused category.
    failed = not np.isfinite(np.asarray(fit.result.params)).all()
    return fit.describe(
        estimator,
        estimate._replace(state=FitState(np.arange(len(estimator.classes)))),
        name=name,
        classes=estimator.classes,
        stopped_short=(lambda: STOPPED_SHORT) if failed else None,
        confirm=confirm,
        criterion="bayes_rule",
    )


def _label_response(fit: StatsmodelsFit, estimator: Classifier) -> None:
    """Give the frame made from a fit's arrays its labels, whose order says which is the event."""
    data = fit.result.model.data
    indicators = np.ndim(data.orig_endog) > 1 and data.orig_endog.shape[1] > 1  # have no order
    if len(estimator.classes) == 2 and not (hasattr(data, "frame") or indicators):
        labels = pd.Categorical.from_codes(estimator.y, list(estimator.classes))
        fit.predictors.sample.data[fit.response] = labels


def _classes(fit: StatsmodelsFit) -> tuple[Array, Array, tuple[Any, ...]]:
    """statsmodels' numbers for the classes that occur, each row's place among them, and labels."""
    codes = np.asarray(fit.result.model.endog, dtype=np.intp)
    used = np.bincount(codes).nonzero()[0]
    examples = np.array([(codes == code).argmax() for code in used])
    labels = tuple(_labels(fit, used, examples))
    if len(used) < 2:
        raise ValueError(
            f"The response {fit.response} is {labels[0]!r} in every row, so there is nothing to "
            "predict. Fit the model to rows of at least two classes."
        )
    return used, used.searchsorted(codes), labels


def _labels(fit: StatsmodelsFit, used: Array, examples: Array) -> list[Any]:
    """The user's own labels for the classes ``used``, which the rows ``examples`` have."""
    model = fit.result.model
    if hasattr(model.data, "frame"):  # a formula makes floats of integers, and dummies of the rest
        values = fit.response_values()
        if values is not None and np.ndim(values) == 1:
            labels = pd.Series(values).iloc[examples]
            # Otherwise the frame was edited, which the core reports.
            if labels.is_unique and labels.notna().all():
                return labels.tolist()
    if hasattr(model, "labels"):
        return pd.Index(model.labels)[used].tolist()
    given = pd.DataFrame(model.data.orig_endog)
    if given.shape[1] > 1:
        return given.columns[used].tolist()
    if len(given) > len(model.endog):
        examples = np.delete(np.arange(len(given)), model.data.missing_row_idx)[examples]
    return given.iloc[examples, 0].tolist()


def _with_intercept(fit: StatsmodelsFit) -> StatsmodelsFit:
    """Put back the intercept that an OrderedModel leaves to its thresholds."""
    formula = parse(fit.formula)
    text = fit.formula if formula.intercept else str(formula._replace(intercept=True))
    return fit._replace(predictors=fit.predictors.with_intercept(), formula=text)
