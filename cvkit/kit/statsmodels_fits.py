"""Recovering the rows, the design and the response of any statsmodels fit."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cvkit.common.arrays import Array
from cvkit.common.frames import Sample, as_floats, as_frame, by_position, locate
from cvkit.common.notes import note
from cvkit.contract.description import ModelInfo
from cvkit.formulas import engines, syntax
from cvkit.formulas.predictors import Predictors, edited_error
from cvkit.formulas.variables import unwrapped
from cvkit.kit import statsmodels_settings
from cvkit.kit.statsmodels_rows import (
    dropped_from,
    has_the_rows,
    recorded_drops,
    rows_used,
    with_groups,
)
from cvkit.matrix.estimator import Estimate, Estimator
from cvkit.matrix.fit import MatrixFit, Specification
from cvkit.matrix.model import MatrixModel

STOPPED_SHORT = (
    "The fit stopped short of its optimum. The folds and the full-sample value use properly "
    "converged fits, so they describe the model and not that fit's parameters."
)
_LEARNED_TERM = re.compile(r"\b(?:center|standardize|scale|bs|cr|cc|cs|te|poly)\([^\[]*\)")


class StatsmodelsFit(NamedTuple):
    """A statsmodels result with its data recovered.

    Attributes:
        source: The frame that the user's other arguments refer to.
        rows: The positions in ``source`` of the rows used, or None for all.
        response: The response's column, or else its code.
    """

    result: Any
    predictors: Predictors
    formula: str
    response: str
    source: pd.DataFrame
    rows: Array | None

    @classmethod
    def of(
        cls,
        result: Any,
        data: pd.DataFrame | None = None,
        *,
        exog: Array | None = None,
        names: Sequence[str] | None = None,
        spec: Any = None,
        formula: str | None = None,
    ) -> "StatsmodelsFit":
        """Read a result. The keywords override what is found on its model."""
        model = result.model
        cls.refuse_if_cleared(result)
        if np.ndim(model.endog) > 1:
            raise ValueError(
                f"The model has {model.endog.shape[1]} responses, {model.endog_names}, and cvkit "
                "scores one. Fit a model to each."
            )
        exog = model.exog if exog is None else exog
        exog = np.empty((len(model.endog), 0)) if exog is None else np.asarray(exog, dtype=float)
        if exog.size <= 2**16:  # a result may work out more later, after the user has edited it
            exog = exog.copy(order="K")
        if names is None:  # some classes add other parameters' names to exog_names
            names = getattr(model.data.orig_exog, "columns", None)
            names = model.exog_names[: exog.shape[1]] if names is None else names
        spec = getattr(model.data, "model_spec", None) if spec is None else spec
        formula = formula or getattr(model, "formula", None)
        if spec is None or not hasattr(model.data, "frame"):
            return cls._from_arrays(result, data, exog, [str(name) for name in names])

        frame, source, places = as_frame(model.data.frame), None, None
        complete = data is not None and frame.columns.isin(data.columns).all()
        if data is not None and complete and has_the_rows(model, data):
            frame, data = data, None  # the way forward for a frame that was edited
        formula = formula if isinstance(formula, str) else _spelled_out(formula)
        rows = rows_used(model, len(frame), dropped_from(model, frame, formula))
        if data is not None:
            source, places = data, locate(frame.index, data, rows)
        sample = Sample.of(with_groups(model, frame), rows)
        try:
            predictors = Predictors.from_spec(spec, sample, exog, list(names))
        except (KeyError, NameError) as error:
            raise edited_error(f"the formula cannot be evaluated ({error})") from None
        response = syntax.unquote(syntax.split(formula, "~")[0])
        if source is None or places is None:
            return cls(result, predictors, formula, response, sample.source, sample.rows)
        return cls(
            result, predictors, formula, response, source, places if rows is None else places[rows]
        )

    @staticmethod
    def refuse_if_cleared(result: Any) -> None:
        """Stop if the result no longer has its arrays."""
        if result.model.endog is None:
            raise ValueError(
                "This fit's data were cleared by remove_data(), so it cannot be refitted. "
                "Fit the model again, and pass that fit."
            )

    @classmethod
    def _from_arrays(
        cls, result: Any, data: pd.DataFrame | None, exog: Array, names: list[str]
    ) -> "StatsmodelsFit":
        model = result.model
        response = model.endog_names if isinstance(model.endog_names, str) else "y"
        *names, response = _distinct([*names, response])
        frame = pd.DataFrame(exog, model.data.row_labels, names, copy=False)
        frame[response] = model.endog
        dropped = len(recorded_drops(model))
        rows = rows_used(model, len(frame) + dropped, recorded_drops(model))
        sample = Sample(frame, None, by_position(frame))
        constant = model.data.const_idx
        constant = constant if constant is not None and constant < len(names) else None
        predictors = Predictors.from_matrix(sample, exog, names, constant)
        terms = tuple(term.name for term in predictors.terms if term.factors)
        formula = str(syntax.Formula(syntax.quote(response), terms, predictors.intercept))

        labelled = model.data.row_labels is not None
        if data is not None and labelled and not (dropped and len(data) == len(frame) + dropped):
            rows = locate(frame.index, data)
        elif data is not None and len(data) != len(frame) + dropped:
            raise ValueError(
                f"data has {len(data):,} rows, but the model was fitted to arrays of "
                f"{len(frame) + dropped:,}. Pass a frame with a row for each of theirs."
            )
        elif data is None and rows is not None:
            data = sample.data.set_axis(rows).reindex(range(len(frame) + dropped))
            if labelled and not frame.index.equals(pd.Index(rows)):
                labels = np.full(len(data), None, dtype=object)
                labels[rows] = list(frame.index)
                data.index = pd.Index(labels)
        return cls(result, predictors, formula, response, frame if data is None else data, rows)

    @property
    def params(self) -> Array:
        """A copy of the parameters, without the cost of labelling them."""
        result = self.result
        bare = result if "params" in vars(result) else getattr(result, "_results", result)
        return np.array(bare.params, dtype=float)

    @property
    def y(self) -> Array:
        """A copy of the response, as the model coded it."""
        return np.array(self.result.model.endog, dtype=float)

    def describe(
        self,
        estimator: Estimator,
        estimate: Estimate,
        *,
        name: str | None = None,
        classes: Sequence[Any] | None = None,
        gram: Array | None = None,
        stopped_short: Callable[[], str | None] | None = None,
        confirm: Callable[[MatrixFit], bool] | None = None,
        settle: Callable[[MatrixModel], MatrixModel] | None = None,
        **fields: Any,
    ) -> ModelInfo:
        """The model's description. Preparing it checks that the fit can be repeated.

        Args:
            estimator: How to fit the model's arrays.
            estimate: The result's parameters, in the estimator's terms.
            name: By default the model's class.
            classes: The labels that the estimator's ``y`` numbers.
            gram: The design's weighted cross-products, if they are known.
            stopped_short: See `MatrixModel.reconcile`. By default, the test is whether the
                parameters still give the log-likelihood that the optimiser recorded.
            confirm: See `MatrixModel.reconcile`. By default it is `stays_at`.
            settle: Finds out settings that the result did not record, and returns the template.
            **fields: More fields of the `ModelInfo`.
        """
        labels = None if classes is None else tuple(classes)
        specification = Specification(
            self.predictors, estimator, self.formula, self.response, labels
        )
        fields |= {"source": self.source, "rows": self.rows}
        template = MatrixModel(specification, estimate, gram)
        info = template.describe(name or type(self.result.model).__name__, **fields)

        def prepare() -> ModelInfo:
            self.check_repeatable(estimate.coefficients, bool(estimator.penalised))
            settled = template if settle is None else settle(template)
            settled.reconcile(stopped_short or self.stopped_short, confirm or self.stays_at)
            return info if settled is template else settled.describe(str(info.name), **fields)

        return replace(info, prepare=prepare)

    def check_repeatable(self, coefficients: Array, repeats_lasso: bool = False) -> None:
        """Refuse a fit that failed, whose settings are lost, or whose response has changed."""
        statsmodels_settings.refuse_lost_settings(self.result, repeats_lasso)
        if not np.isfinite(coefficients).all():
            raise ValueError(
                f"This {type(self.result.model).__name__} has NaN for its parameters, so its fit "
                "failed. Mend it, as by other starting values or a simpler model, and pass the "
                "new fit."
            )
        self._check_response()
        self._refuse_learned_response()

    def stays_at(self, fit: MatrixFit, **settings: Any) -> bool:
        """Whether statsmodels' own fit, started at cvkit's with these settings, stays there."""
        parameters = fit.estimator.parameters(fit.estimate)
        return statsmodels_settings.stays_at(self.result, parameters, **settings)

    def replays(self, **settings: Any) -> bool:
        """Whether fitting again with these settings gives the result, so the data are unchanged."""
        again = statsmodels_settings.fit_again(self.result, **settings)
        return again is not None and np.allclose(again, self.result.params, 1e-7, 0)

    @staticmethod
    def note_stored_terms(names: Iterable[str]) -> None:
        """Note learned terms among columns whose formula statsmodels did not keep."""
        for term in dict.fromkeys(_LEARNED_TERM.findall(" [".join(map(str, names)))):
            note(
                f"The term {term} was learned once, from all rows, because statsmodels does not "
                "keep its formula. To learn it in each fold, pass a function of the training rows.",
                warn=True,
            )

    def _refuse_learned_response(self) -> None:
        """Centring a response by all rows leaks nothing only if an intercept undoes it."""
        if self.predictors.intercept or not _LEARNED_TERM.search(self.response):
            return
        X = self.predictors.fitted_matrix
        if abs(X @ np.linalg.lstsq(X, np.ones(len(X)))[0] - 1).max() > 1e-8:
            raise ValueError(
                f"The response {self.response} is learned from all rows, held-out ones too, and "
                "the model has no intercept to undo that. Add one, or use the plain response."
            )

    def stopped_short(self) -> str | None:
        """A note, if the parameters still give the log-likelihood that the optimiser recorded."""
        result = self.result
        recorded = (getattr(result, "mle_retvals", None) or {}).get("fopt")
        if recorded is not None and np.isfinite(recorded):
            parameters = np.ravel(result.params, order="F")
            objective = result.model.loglike(parameters) / len(result.model.endog)
            # Newton's method records the objective itself; the others, its negative.
            if not np.isclose(abs(objective), abs(recorded), rtol=1e-7):
                return None
        return STOPPED_SHORT

    def response_values(self, frame: pd.DataFrame | None = None) -> Any:
        """The left-hand side on some rows, by default all; None if it is not one variable."""
        sample = self.predictors.sample
        frame = sample.data if frame is None else frame
        if self.response in frame.columns:
            return frame[self.response]
        if len(syntax.split(self.response, "+")) > 1:
            return None
        try:
            expression = engines.expression(self.response, sample)
            state = expression.learn_from_source(sample) if expression.learns else {}
            return unwrapped(expression.evaluate(frame, state))
        except (NameError, SyntaxError):  # neither engine keeps the left-hand side's names
            return None

    def _check_response(self) -> None:
        if not hasattr(self.result.model.data, "frame"):
            return
        frame = self.predictors.spot_rows
        if (values := self.response_values(frame)) is None or np.ndim(values) > 1:
            return
        y = self.y[frame.index]
        if (
            pd.api.types.is_numeric_dtype(values)
            and (abs(as_floats(values) - y) <= 1e-9 * abs(y)).all()
        ):
            return
        # Classes may have been recoded, but then the rows fall into the same groups.
        coded = (y == y.round()).all() and y.max() < 1000
        if not (coded and np.array_equal(pd.factorize(values)[0], pd.factorize(y)[0])):
            raise edited_error(f"the response {self.response} differs")


def _spelled_out(description: Any) -> str:
    """A formula that was given as a patsy or formulaic object."""
    return str(description.describe() if hasattr(description, "describe") else description)


def _distinct(names: list[str]) -> list[str]:
    seen: dict[str, None] = {}
    for place, name in enumerate(names):
        seen[f"{name}_{place}" if name in seen else name] = None
    return list(seen)
