"""What a plugin says about a model that it claims."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

import pandas as pd

from cvkit.common.arrays import Array
from cvkit.contract.criteria import Criterion
from cvkit.contract.kinds import Kind

NewGroups: TypeAlias = Literal["average", "zero"]


@dataclass(frozen=True, eq=False)
class ModelInfo:
    """A plugin's description of a model that it claims. Only ``data`` is required.

    Attributes:
        data: Exactly the rows that the fit used, in its order.
        source: The user's whole frame, if ``data`` lacks some of its rows or its index.
        rows: The positions in ``source`` of the rows of ``data``, if some were dropped.
        name: What to call the model in a summary; by default its class's name.
        response: What to call the response.
        formula: The model's formula. Declaring it promises that `cvkit_refit` can fit another.
        kinds: The kinds of prediction on offer. A model with ``classes`` needs only
            ``"probability"``, or with two classes the ``"mean"``: the probability of the second.
            A name alone, such as ``"quantile"``, offers that kind with any parameters.
        criterion: The default criterion, or its name; by default ``"mse"``, or ``"bayes_rule"``
            for three or more classes.
        measures: What each kind of prediction is measured in, where that depends on the model, as
            in ``{"deviance": "Poisson", "log_density": "probability"}``. Models whose measures
            differ are not compared by that kind.
        trials: How many trials, or how much exposure, each row's deviance and density cover.
        predicts_probability: Whether the mean is a probability. By default it is taken to be one
            if the response is binary, and its range is checked where that matters.
        learns: True if a fit must depend on its training rows, so that cvkit refuses one that
            does not.
        features: The columns that a model without a formula reads.
        classes: The response's labels, in the order of the columns of probabilities.
        factors: Categorical columns. Where a training fold lacks a level of one, the core
            averages the predictions at the levels seen.
        groups: The grouping factors of a mixed model.
        independent: Whether the model takes its rows to be independent, given no ``groups``.
        predicts_in_bulk: Whether the core may predict all rows in one call, and pick out the
            held-out ones. Otherwise `cvkit_predict` gets a fold's test rows by themselves.
        frequencies: How many cases each row stands for.
        n_parameters: The number of estimated parameters, those of variances included.
        template: What the hooks receive in place of the user's fit, and what travels to
            worker processes. `cvkit_predict` and `cvkit_estimates` never receive it.
        fit: The fit to all rows, where the user's object is only a recipe for one.
        baseline: Makes a template for the same kind of model with no predictors.
        standalone: With a ``template``: makes, from the user's fit as it stands, what
            `cvkit_predict` needs to predict rows from elsewhere. It serves when a function of
            the training rows returns such a fit.
        prepare: Work that only a run needs, such as checking that the fit can be repeated, or
            fitting a recipe. It returns the completed description. `compare` checks that its
            models share rows and response before it calls this. It is given ``clusters``, a
            number for each row or None, if it names that parameter.
        on_rows: Describes this fit, as it stands, on the rows of another frame, for `validate`.
            It is given the frame and the user's ``response``, if any. The description that it
            returns has a ``fit``. By default the hooks get the fit and the frame as they are.
    """

    data: pd.DataFrame
    source: pd.DataFrame | None = None
    rows: Array | None = None
    name: str | None = None
    response: str | None = None
    formula: str | None = None
    kinds: tuple[Kind, ...] = ("mean",)
    criterion: str | Criterion | None = None
    classes: Sequence[Any] | None = None
    factors: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    independent: bool = True
    predicts_in_bulk: bool = False
    frequencies: Array | None = None
    n_parameters: int | None = None
    template: Any = None
    fit: Any = None
    baseline: Callable[[], Any] | None = None
    standalone: Callable[[], Any] | None = None
    prepare: Callable[..., "ModelInfo"] | None = None
    measures: Mapping[str, str] = field(default_factory=dict)
    trials: Array | None = None
    predicts_probability: bool | None = None
    learns: bool = False
    features: Sequence[Any] | None = None
    on_rows: Callable[[pd.DataFrame, Any], "ModelInfo"] | None = None


class Effects(NamedTuple):
    """How a mixed model treats its random effects when it predicts."""

    random_effects: bool = True
    new_groups: NewGroups = "average"


class Estimates(NamedTuple):
    """What a fit estimated.

    Attributes:
        coefficients: Values by name.
        log_likelihood: The maximised log-likelihood, comparable between formulas (so ML, not
            REML), or a function that computes it. `Stepwise` needs it.
        n_parameters: The number of free parameters; by default that of the coefficients.
    """

    coefficients: Mapping[str, float] | pd.Series
    log_likelihood: float | Callable[[], float | None] | None = None
    n_parameters: int | None = None
