"""Choosing among whole models by cross-validation within each training fold.

It uses only what `Training` offers to any step.
"""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from cvkit.common.checks import check_choice
from cvkit.common.notes import listing
from cvkit.scoring.one_se import simplest_within
from cvkit.selection.procedure import Selected
from cvkit.selection.training import Training
from cvkit.splitting.k_fold import KFold


def named_models(models: Mapping[Any, Any] | Sequence[Any]) -> dict[Any, Any]:
    """Models by name. Those in a list are named by their places, from zero."""
    if not isinstance(models, Mapping | list | tuple):
        raise TypeError(
            f"models is a {type(models).__name__}. Give a dict of models by name, or a list."
        )
    if not models:
        raise ValueError("models is empty. Give at least one model.")
    return dict(models if isinstance(models, Mapping) else enumerate(models))


class BestOf:
    """Choose the model with the best inner cross-validation, by the run's first criterion.

    Pass it to `cv` or `compare` as a model, or as ``select=``. The inner folds follow the run's
    scheme, and keep its clusters, strata and weights. A tie goes to the earlier model.

    Args:
        models: A dict or list of models that share their rows and response.
        k: The number of inner folds, or ``"loo"``, as for `cv`.
        rule: ``"best"``, or ``"one_se"`` for the simplest model within one standard error of it.
        simplest: Whether the simplest model is listed ``"first"`` or ``"last"``. By default it is
            the one with fewest parameters.
    """

    def __init__(
        self,
        models: Mapping[Any, Any] | Sequence[Any],
        k: int | str | None = None,
        *,
        rule: Literal["best", "one_se"] = "best",
        simplest: Literal["first", "last"] | None = None,
    ) -> None:
        check_choice("rule", rule, ("best", "one_se"))
        check_choice("simplest", simplest, (None, "first", "last"))
        self.models, self.k = named_models(models), KFold(k).k
        self.rule, self.simplest = rule, simplest
        for name, model in self.models.items():
            if isinstance(model, Selected | BestOf):
                raise TypeError(
                    f"BestOf chooses among fitted models, and {name!r} is a procedure. Set "
                    "procedures against each other with cvkit.compare."
                )

    def __repr__(self) -> str:
        options = "" if self.k is None else f"; k={self.k!r}"
        options += "" if self.rule == "best" else f"; rule={self.rule!r}"
        return f"BestOf({listing(list(self.models))}{options})"

    def prepare(self, training: Training) -> "BestOf":
        """Examine the models once, and not again in each fold."""
        prepared = copy.copy(self)
        prepared.models = {n: training.alternative(m, n) for n, m in self.models.items()}
        return prepared

    def __call__(self, training: Training) -> Training:
        folds, criterion = training.inner_folds(self.k), training.criterion
        candidates = {name: training.with_model(m, name) for name, m in self.models.items()}
        scores = {name: each.cross_validate(folds) for name, each in candidates.items()}
        values = {name: each.value for name, each in scores.items()}
        chosen = criterion.best(values)
        if self.rule == "one_se":
            sizes = {name: each.n_parameters for name, each in candidates.items()}
            margin = scores[chosen].se
            if margin is None or (self.simplest is None and None in sizes.values()):
                raise ValueError(
                    f"rule='one_se' needs a standard error for {criterion.name!r}, and to know "
                    "which model is simplest. Use a criterion that has one, list the models in "
                    "order of complexity, and pass simplest='first' or simplest='last'."
                )
            [chosen] = simplest_within(margin, criterion, values, sizes, self.simplest)
        return candidates[chosen].among(tuple(candidates))
