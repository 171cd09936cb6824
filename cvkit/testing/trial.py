"""What every check works on. A check yields evidence of a broken promise."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from cvkit.common.arrays import Array
from cvkit.common.frames import as_floats
from cvkit.contract.criteria import Criterion
from cvkit.contract.description import ModelInfo
from cvkit.contract.folds import Folds
from cvkit.contract.kinds import PredictionKind, quantiles
from cvkit.fitting.on_rows import ModelOnRows
from cvkit.models.claimed import ClaimedModel
from cvkit.scoring.scorer import Scorer


class Trial:
    """A model on all its rows, and five folds of them.

    Attributes:
        described: Its description before that was prepared.
        kinds: The kinds of prediction to check, the main one first.
    """

    def __init__(
        self,
        model: ClaimedModel,
        described: ModelInfo,
        criteria: Sequence[Criterion],
        scheme: Any,
        rtol: float,
    ) -> None:
        self.model, self.described, self.scheme, self.rtol = model, described, scheme, rtol
        self.whole = ModelOnRows.of(model)
        self.scorers = [Scorer.of(each, model, None) for each in criteria]
        self.shuffled = np.random.default_rng(0).permutation(model.n)
        self.folds = Folds.from_codes(self.shuffled % min(5, model.n))
        known = ("mean", "probability", "log_density", "deviance", "score", "label")
        offered = [
            PredictionKind.of(k) for k in model.kinds if k in known or isinstance(k, PredictionKind)
        ]
        offered += [quantiles(0.2, 0.9)] if "quantile" in model.kinds else []
        kinds = [
            model.source_of(model.response.main_kind),
            *offered,
            *(s.source for s in self.scorers),
        ]
        self.kinds = list(dict.fromkeys(filter(None, kinds)))

    def on(self, rows: Array) -> ModelOnRows:
        return replace(self.whole, rows=rows)

    def predict(
        self, frame: pd.DataFrame, kind: PredictionKind, edited: tuple[str, ...] = ()
    ) -> Array:
        """From the fit to all rows."""
        return self.model.predict(self.whole.fit, frame, kind, edited=edited)

    def gap(self, got: Any, want: Any, what: str, rtol: float = 0) -> Iterator[str]:
        """Evidence, if two arrays differ by more than the trial's tolerance and this one."""
        got, want = as_floats(got), as_floats(want)
        if got.shape != want.shape:
            yield f"{what} has shape {got.shape}, not {want.shape}"
            return
        size = abs(want[np.isfinite(want)]).max(initial=0)
        if not np.allclose(got, want, 0, max(rtol, self.rtol) * size):
            yield f"{what} differs by up to {abs(got - want).max():.3g}"
