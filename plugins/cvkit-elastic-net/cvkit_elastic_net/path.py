"""The cross-validated curve and the coefficients, at each penalty."""

from __future__ import annotations

import html
import textwrap
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    import cvkit
    from cvkit_elastic_net.tuning import Tuned


@dataclass(frozen=True, eq=False, repr=False)
class PenaltyPath:
    """What `ElasticNet.path` finds. Its frames have a row for each penalty, from the largest down.

    Attributes:
        best: The penalty with the best cross-validated value.
        one_se: The largest penalty within a standard error of that; None if the criterion has no
            standard error.
        coefficients: Those of the fit to all rows, on the original scale.
        criterion: The criterion's name.
        folds: The splits.
        step: The `ElasticNet` that made it.
    """

    best: float
    one_se: float | None
    coefficients: pd.DataFrame
    criterion: str
    folds: cvkit.Folds
    step: Any
    _curve: pd.DataFrame
    _scales: pd.Series

    @classmethod
    def of(
        cls,
        step: Any,
        design: cvkit.Design,
        folds: cvkit.Folds,
        tuned: Tuned,
        scales: np.ndarray,
    ) -> PenaltyPath:
        """Tabulate what tuning found. ``scales`` holds the SD of each column."""
        penalties, path, curve = tuned
        index, names = pd.Index(penalties, name="penalty"), pd.Index(design.names)
        slopes = np.arange(len(names)) != design.intercept
        figures = {
            "value": curve.values,
            "se": curve.errors(),
            "nonzero": np.count_nonzero(path[:, slopes], axis=1),
        }
        one_se = curve.one_se
        return cls(
            penalties.item(curve.best),
            None if one_se is None else penalties.item(one_se),
            pd.DataFrame(path, index, names),
            curve.criterion.name,
            folds,
            step,
            pd.DataFrame(figures, index),
            pd.Series(scales[slopes], names[slopes]),
        )

    @property
    def penalties(self) -> np.ndarray:
        """The penalties, from the largest down."""
        return self._curve.index.to_numpy(copy=True)

    def to_frame(self) -> pd.DataFrame:
        """The cross-validated ``value``, its ``se``, and the number of ``nonzero`` slopes."""
        return self._curve.copy()

    def plot(
        self, kind: Literal["curve", "coefficients"] = "curve", ax: Axes | None = None
    ) -> Axes:
        """Draw the cross-validated curve, or the standardised coefficients, against the penalty."""
        from cvkit_elastic_net import plotting

        if kind == "curve":
            return plotting.plot_curve(self._curve, self.criterion, self._marked, self._name, ax)
        if kind == "coefficients":
            standardised = self.coefficients[self._scales.index] * self._scales
            return plotting.plot_coefficients(standardised, self._marked, self._name, ax)
        raise ValueError(f"kind={kind!r} is not a plot of a path. Use 'curve' or 'coefficients'.")

    @property
    def _name(self) -> str:
        ratio = self.step.l1_ratio
        return {1.0: "Lasso", 0.0: "Ridge"}.get(ratio, f"Elastic net (l1_ratio={ratio:g})")

    @property
    def _marked(self) -> dict[str, float]:
        return {"best": self.best} | ({} if self.one_se is None else {"one_se": self.one_se})

    def _title(self) -> str:
        return (
            f"{self._name} path: {self.criterion} at {len(self._curve)} penalties, "
            f"on {len(self.folds):,} splits of {self.folds.n:,} rows"
        )

    def _shown(self) -> pd.DataFrame:
        shown = self._curve.loc[list(self._marked.values())].reset_index()
        return shown.set_axis(list(self._marked))

    def _advice(self) -> str:
        named = {"ElasticNet(l1_ratio=1)": '"lasso"', "ElasticNet(l1_ratio=0)": '"ridge"'}
        advice = (
            "The best value flatters the model, because the same folds chose the penalty. For an "
            "honest figure, tune inside every fold: "
            f"cvkit.cv(fit, select={named.get(repr(self.step), 'step')})."
        )
        if len(self._curve) > 1 and 0 < self.best == self._curve.index[-1]:
            advice += " The best penalty is the smallest tried, so a smaller one may do better."
        return advice

    def __repr__(self) -> str:
        table = self._shown().to_string(float_format="{:,.6g}".format)
        return "\n".join([self._title(), table, textwrap.fill(self._advice(), 88)])

    def _repr_html_(self) -> str:
        table = self._shown().to_html(float_format="{:,.6g}".format)
        title, advice = html.escape(self._title()), html.escape(self._advice())
        # Notebooks would typeset the text between two dollar signs.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p>{title}</p>{table}<p>{advice}</p></div>'
        )
