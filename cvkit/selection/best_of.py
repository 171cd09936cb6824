"""Choosing among whole models by cross-validation within each training fold."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from cvkit.common.notes import collecting, listing
from cvkit.contract.criteria import Criterion
from cvkit.contract.folds import Folds
from cvkit.fitting.fold_loop import Job
from cvkit.fitting.refitting import Refitter
from cvkit.fitting.training import Training
from cvkit.models import registry
from cvkit.models.claimed import Subject
from cvkit.running.candidate import fast_solver
from cvkit.running.options import Options
from cvkit.scoring.scorer import Scorer
from cvkit.splitting import partitions
from cvkit.splitting.columns import Groups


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

    Pass it to `cv` as the model, or as ``select=``. The inner folds keep the run's clusters,
    strata and weights. A tie goes to the earlier model.

    Args:
        models: A dict or list of models that share their rows and response.
        k: The number of inner folds, or ``"loo"``, as for `cv`.
    """

    def __init__(
        self, models: Mapping[Any, Any] | Sequence[Any], k: int | str | None = None
    ) -> None:
        self.models, self.k = named_models(models), Options(k=k).k

    def __repr__(self) -> str:
        return _title(self.models, self.k)

    def prepare(self, training: Training) -> "_Choice":
        """Examine the models once, and not again in each fold."""
        return _Choice({n: training.alternative(m, n) for n, m in self.models.items()}, self.k)

    def __call__(self, training: Training) -> Training:
        return self.prepare(training)(training)


def _title(models: Mapping[Any, Any], k: Any) -> str:
    return f"BestOf({listing(list(models))}{f'; k={k!r}' * (k is not None)})"


@dataclass(frozen=True, repr=False)
class _Choice:
    subjects: Mapping[Any, Subject]
    k: Any

    def __repr__(self) -> str:
        return _title(self.subjects, self.k)

    def __call__(self, training: Training) -> Training:
        folds = _inner_folds(training, self.k)
        criterion = training.setting.criterion or registry.criterion("mse")
        candidates = {name: training.with_model(s, name) for name, s in self.subjects.items()}
        with collecting():  # the notes of inner folds would name folds that the user never sees
            best = criterion.best(
                {n: _value(each, criterion, folds) for n, each in candidates.items()}
            )
        return candidates[best].among(tuple(candidates))


def _inner_folds(training: Training, k: Any) -> Folds:
    rows, (clusters, strata) = training.positions, training.setting[:2]
    if clusters is not None:
        codes, present = pd.factorize(clusters.codes[rows])
        clusters = Groups(codes, clusters.labels[present], clusters.name)
    count = partitions.fold_count(k, len(rows), clusters)
    if count == (len(rows) if clusters is None else len(clusters.labels)):
        return partitions.leave_each_out(len(rows), clusters)
    strata = None if strata is None else strata[rows]
    return Folds.from_codes(partitions.deal(len(rows), count, clusters, strata, training.rng))


def _value(training: Training, criterion: Criterion, folds: Folds) -> float:
    scorer = Scorer.of(criterion, training.subject.response, training.setting.weights)
    job = Job(Refitter(training), None, (scorer.kind,))
    if (fast := fast_solver(training)) is not None:
        job = replace(job, solver=fast, refitter=job.solver)
    predicted = job.run(folds).predictions[scorer.kind]
    value = scorer.value(predicted, training.positions[folds.rows], folds.owner)
    if np.isnan(value):
        raise ValueError(
            f"The criterion {scorer.name!r} returned NaN for the model "
            f"{training.selection.model!r} in BestOf's inner folds. Use another criterion."
        )
    return value
