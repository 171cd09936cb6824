"""The result of a repeated cross-validation."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from cvkit.results import plots
from cvkit.results.base import Result
from cvkit.results.single import CVResult

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class RepeatedResult(Result):
    """The result of cross-validating on several partitions.

    `value` and `adjusted` are means over the runs. The standard error and interval come from
    each row's mean loss, so more repeats do not narrow them: there are no more rows.
    """

    _runs: tuple[CVResult, ...]

    @property
    def runs(self) -> tuple[CVResult, ...]:
        """The result of each repeat. Its ``seed`` gives its folds again."""
        return tuple(run[self.criterion] for run in self._runs)

    @property
    def sd(self) -> float:
        """The standard deviation of the runs' values: how much the choice of folds matters."""
        return float(np.std([run._scores[self._at].value for run in self._runs], ddof=1))

    @property
    def losses(self) -> pd.Series | None:
        """Each row's mean loss over the repeats, for a casewise criterion."""
        losses, index = self._score.losses, self._run.study.subject.index
        return None if losses is None else pd.Series(losses, index, name="loss", copy=True)

    def to_frame(self) -> pd.DataFrame:
        """A row for each repeat: ``value``, ``adjusted``, ``full``, ``se`` and the limits."""
        return pd.DataFrame([run._figures() for run in self.runs], dtype=float).rename_axis(
            "repeat"
        )

    def plot(self, kind: str = "repeats", *, ax: "Axes | None" = None) -> "Axes":
        """Draw the result with matplotlib, and return the axes.

        Args:
            kind: ``"repeats"``, the criterion by repeat; ``"calibration"``; or ``"selection"``.
            ax: Where to draw; by default a new figure.
        """
        values = self.to_frame()["value"].rename(self.criterion)
        pictures = {
            "repeats": lambda ax: plots.by_fold(ax, values, self.value, self.full, self.confint),
            "calibration": lambda ax: plots.calibration(ax, self.calibration()),
            "selection": lambda ax: plots.frequencies(ax, self.selection_frequency),
        }
        return plots.draw(kind, ax, pictures)

    def _spread(self) -> float:
        return self.sd
