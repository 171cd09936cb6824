"""What every result is a view of."""

import pickle
import warnings
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from cvkit.common.errors import CVWarning
from cvkit.common.notes import Note, collecting
from cvkit.running.candidate import Candidate
from cvkit.running.evaluation import Evaluation, Tested
from cvkit.running.plan import Plan
from cvkit.running.uncertainty import NestedStudy


@dataclass(frozen=True, eq=False)
class Run:
    """One candidate taken through a plan.

    Attributes:
        name: Its name in a comparison.
        notes: Those that concern no one fold.
    """

    name: Any
    candidate: Candidate
    plan: Plan
    evaluation: Evaluation
    level: float
    notes: list[Note]
    nested: NestedStudy | None = None
    pickled_model: tuple[bytes | None, Any] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle  # criteria and steps may be lambdas

        # Some fits do not pickle, or fail on loading. Kept apart, they spoil nothing else.
        model = self.pickled_model or (None, None)
        with suppress(Exception):
            model = self.pickled_model or (cloudpickle.dumps(self.model), self._probe(self.model))
        fields = (self.name, self.candidate, self.plan, self.evaluation, self.level, self.notes)
        return _revive, (cloudpickle.dumps((*fields, self.nested, model)),)

    def _probe(self, fit: Any) -> Any:
        """Some predictions, by which to know the fit again; None if it will not give them."""
        with collecting(), suppress(Exception):
            return np.asarray(fit.predict(self.plan.frame.head(20)), dtype=float)
        return None

    @cached_property
    def model(self) -> Any:
        if self.pickled_model is not None:
            pickled, predictions = self.pickled_model
            with collecting(), suppress(Exception):
                fit = pickle.loads(pickled or b"")
                # statsmodels evaluates its formula again on loading, on a frame that may be edited.
                if predictions is None or np.allclose(
                    self._probe(fit), predictions, equal_nan=True
                ):
                    return fit
            warnings.warn(
                "The fit to all rows did not survive pickling, so this is a new fit of the same "
                "model to the same rows.",
                CVWarning,
                stacklevel=4,
            )
        with collecting():
            return self.candidate.fit

    def tested(self, repeat: int) -> Tested:
        return Tested.of(self.plan.folds(repeat), self.evaluation.held_out[repeat])

    def coefficients(self, repeat: int) -> pd.DataFrame | None:
        """Each split's coefficients. Very many are worked out only when asked for."""
        loop, held_out = self.evaluation.loop, self.evaluation.held_out[repeat]
        folds = self.plan.folds(repeat)
        if not loop.coefficients and not held_out.coefficients:
            again = replace(loop, adjusted=(), rescored=(), coefficients=True).run(folds)
            for kind, values in held_out.predictions.items():
                if not np.allclose(values, again.predictions[kind]):
                    raise ValueError(
                        "The model's arrays have been edited since this result was made, so its "
                        "folds' coefficients are lost. Fit and cross-validate again."
                    )
            held_out.coefficients = again.coefficients
        names, values = held_out.coefficient_array()
        if not names:
            return None
        table = pd.DataFrame(values, folds.labels, names, copy=False)
        design = next(filter(None, self.candidate.model.designs.values()), None)
        # A model with several equations does not name its coefficients after its columns.
        if design is not None and table.columns.isin(design.names).any():
            return table.reindex(columns=list(dict.fromkeys([*design.names, *names])))
        return table


def _revive(pickled: bytes) -> Run:
    return Run(*pickle.loads(pickled))
