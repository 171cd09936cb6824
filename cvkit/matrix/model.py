"""The template of a matrix model: it refits any rows, formula or columns."""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from cvkit.common.arrays import Array
from cvkit.common.frames import as_floats, locate
from cvkit.common.notes import collecting
from cvkit.contract.description import Effects, ModelInfo
from cvkit.contract.design import Design
from cvkit.contract.solver import FoldSolver
from cvkit.formulas import syntax
from cvkit.formulas.predictors import Predictors, States
from cvkit.matrix.diagnoses import depends_on_coding, explain_gap, report_fit
from cvkit.matrix.estimator import Estimate, Estimator
from cvkit.matrix.fit import MatrixFit, Specification
from cvkit.matrix.new_rows import describe_on_rows
from cvkit.matrix.refitter import ArrayRefitter
from cvkit.matrix.relearning import Relearner
from cvkit.numerics.basis import Basis
from cvkit.numerics.products import gram, take_rows


class MatrixModel:
    """A `Specification`, and its fit to all rows, from which other fits start.

    Args:
        specification: The model.
        start: A guess at that fit, on the design's columns: usually the user's estimate.
        gram: The design's weighted cross-products, if they are known.

    Attributes:
        specification: The model.
        predictors: Its `Predictors`.
        estimator: Its `Estimator`, on all rows.
    """

    def __init__(
        self, specification: Specification, start: Estimate | None = None, gram: Array | None = None
    ) -> None:
        self.specification, self._start, self._gram = specification, start, gram
        self.predictors, self.estimator = specification[:2]
        self._adapt: Callable[[Estimator], Estimator] | None = None
        self._described: dict[str, Any] = {"name": "a selected model"}

    def describe(self, name: str, **fields: Any) -> ModelInfo:
        """The description that has this template. ``fields`` add to it, or override it."""
        specification, sample = self.specification, self.predictors.sample
        lasting = fields.keys() & {"criterion", "independent", "groups"}
        self._described = {"name": name} | {key: fields[key] for key in lasting}
        own: dict[str, Any] = dict(  # noqa: C408
            data=sample.data,
            source=sample.source,
            rows=sample.rows,
            name=name,
            response=specification.response,
            formula=specification.formula,
            kinds=self.estimator.kinds,
            classes=specification.classes,
            frequencies=self.estimator.cases.get("frequencies"),
            n_parameters=len(self.estimator.parameter_names(self.predictors.names)),
            measures=self.estimator.measures,
            trials=self.estimator.cases.get("trials"),
            predicts_probability=self.estimator.predicts_probability,
            predicts_in_bulk=True,
            template=self,
            baseline=None if self.estimator.without_predictors() is None else self._baseline,
            standalone=None if self._start is None else self._standalone,
            on_rows=lambda frame, response: describe_on_rows(info, frame, response),
        )
        info: ModelInfo = ModelInfo(**own | fields)
        return info

    def describe_fit(self, fit: MatrixFit, data: pd.DataFrame | None) -> ModelInfo:
        """The description of one of this model's own fits, such as a selection's."""
        sample, fields = fit.specification.predictors.sample, dict(self._described)
        if data is not None:
            places = locate(sample.source.index, data, sample.rows)
            fields |= {
                "source": data,
                "rows": places if sample.rows is None else places[sample.rows],
            }
        template = type(self)(fit.specification, fit.estimate)

        def prepare() -> ModelInfo:
            if fit.is_given or fit.rows is not None or fit.whole is None:
                raise ValueError(
                    "A step chose this fit's coefficients, rows or transformations, so fitting its "
                    "formula again would give another model. Cross-validate the original fit "
                    "with select=, or score this one on new rows with cvkit.validate."
                )
            return info

        standalone = partial(replace, fit, standalone=True)
        info: ModelInfo = template.describe(standalone=standalone, prepare=prepare, **fields)
        return info

    def response(self, data: pd.DataFrame) -> Array:
        """What `cvkit_response` returns."""
        y, classes = self.estimator.y, self.specification.classes
        y = y if data is self.predictors.sample.data else y[data.index]
        return y if classes is None else pd.Index(classes).take(y.astype(np.intp))

    @cached_property
    def full(self) -> MatrixFit:
        """The fit to all rows."""
        X, states = self.predictors.matrix, self.predictors.states
        basis = self._basis(X, self.estimator, None if self.predictors.learned else self._gram)
        start = self._start
        if start is not None:
            start = start._replace(coefficients=basis.from_design(start.coefficients))
        return self._fitted(self.specification, None, states, self.estimator, X, basis, start, X)

    def _basis(self, X: Array, estimator: Estimator, gram: Array | None = None) -> Basis:
        basis = Basis.of(X, estimator.weights, gram)
        return basis.on_design(X) if basis.back is not None and self._penalised else basis

    @cached_property
    def _penalised(self) -> bool:
        """What the estimator declares; else whether mixing the columns changes its fit."""
        estimator = self.estimator
        if estimator.penalised is not None:
            return estimator.penalised
        return depends_on_coding(estimator, self.predictors.matrix)

    def _standalone(self) -> MatrixFit:
        assert self._start is not None
        if self.predictors.learned:  # its knots and centres are learned again, from this frame
            self.predictors.refuse_if_edited()
        X, states = self.predictors.fitted_matrix, self.predictors.source_states
        # Only the basis's null space is wanted: a penalised estimate need not lie in its span.
        basis = replace(Basis.of(X, self.estimator.weights), back=None)
        estimate = self.estimator.completed(X, self._start)
        if basis.rank < X.shape[1] and estimate.coefficients.shape == X.shape[1:]:
            # A dispersion's degrees of freedom count only the independent columns.
            within = np.linalg.lstsq(basis.matrix, X @ estimate.coefficients)[0]
            reduced = self.estimator.completed(
                basis.matrix, self._start._replace(coefficients=within)
            )
            estimate = estimate._replace(state=reduced.state)
        return MatrixFit(
            self.specification, None, states, self.estimator, X, basis, estimate, None, True
        )

    def _baseline(self) -> "MatrixModel":
        sample, estimator = self.predictors.sample, self.estimator.without_predictors()
        assert estimator is not None
        constant = Predictors.from_matrix(sample, np.ones((len(sample.data), 1)), ["Intercept"], 0)
        return MatrixModel(self.specification._replace(predictors=constant, estimator=estimator))

    def _variant(self, formula: str | None, columns: tuple[str, ...] | None) -> Specification:
        specification, predictors = self.specification, self.predictors
        if formula is not None and formula != specification.formula:
            predictors = predictors.with_formula(formula)
            specification = specification._replace(formula=formula)
        if columns is not None:
            predictors = predictors.with_columns(columns)
            terms = [term.name for term in predictors.layout.terms if term.factors]
            formula = specification.formula and str(
                syntax.parse(specification.formula).with_terms(terms)
            )
            specification = specification._replace(formula=formula)
        return specification._replace(predictors=predictors)

    def _arrays(
        self,
        predictors: Predictors,
        rows: Array | None,
        frame: pd.DataFrame | None,
        edited: Any,
        learn_from: Array | None = None,
    ) -> tuple[States, Array | None, Array, Estimator]:
        """What is learned from some rows, the design of all rows and of those, and their cases."""
        estimator = self.estimator if rows is None else self.estimator.take(rows)
        estimator = estimator if self._adapt is None else self._adapt(estimator)
        if edited and frame is not None:
            predictors.check_editable(edited)
            if self.specification.response in edited:
                estimator = estimator.with_response(as_floats(frame[self.specification.response]))
            states = predictors.learn(frame)
            return (
                states,
                None,
                predictors.assemble(predictors.values(frame, states), len(frame)),
                estimator,
            )
        data, learn_from = predictors.sample.data, rows if learn_from is None else learn_from
        states = predictors.states if learn_from is None else predictors.learn(data, learn_from)
        whole = predictors.build(data, states)
        return states, whole, whole if rows is None else take_rows(whole, rows), estimator

    def _positions(self, data: pd.DataFrame) -> Array | None:
        """None for all rows in their order."""
        whole = self.predictors.sample.data.index
        return (
            None if len(data) == len(whole) and data.index.equals(whole) else data.index.to_numpy()
        )

    def refit(
        self,
        data: pd.DataFrame,
        formula: str | None = None,
        columns: tuple[str, ...] | None = None,
        edited: tuple[str, ...] = (),
    ) -> MatrixFit:
        """What `cvkit_refit` returns."""
        return self.fit_rows(self._positions(data), self._variant(formula, columns), data, edited)

    def adapting(self, adapt: Callable[[Estimator], Estimator]) -> "MatrixModel":
        """The same model, but each fit uses ``adapt(estimator)`` on its training rows."""
        self.full  # noqa: B018  (made first, so that the copy shares it)
        other = copy.copy(self)
        other._adapt = adapt
        return other

    def with_coefficients(
        self,
        data: pd.DataFrame,
        formula: str | None,
        columns: tuple[str, ...] | None,
        edited: tuple[str, ...],
        coefficients: Array,
    ) -> MatrixFit:
        """The fit to these rows whose coefficients a step has already estimated."""
        specification, rows = self._variant(formula, columns), self._positions(data)
        states, whole, X, estimator = self._arrays(specification.predictors, rows, data, edited)
        unused = np.empty((0, 0))
        basis = Basis(X, unused, unused, np.ones(X.shape[1]))
        estimate = estimator.completed(X, Estimate(coefficients))
        return MatrixFit(
            specification,
            rows,
            states,
            estimator,
            X,
            basis,
            estimate,
            whole,
            origin=self,
            is_given=True,
        )

    def fit_rows(
        self,
        rows: Array | None,
        specification: Specification | None = None,
        frame: pd.DataFrame | None = None,
        edited: tuple[str, ...] = (),
        learn_from: Array | None = None,
    ) -> MatrixFit:
        """Fit the rows at these positions. The terms learn from them, or from ``learn_from``."""
        specification = specification or self.specification
        own = specification.predictors is self.predictors and not edited
        if own and rows is None and learn_from is None:
            return self.full
        states, whole, X, estimator = self._arrays(
            specification.predictors, rows, frame, edited, learn_from
        )
        known = self._gram_of(rows) if own and rows is not None else None
        basis, start = self._basis(X, estimator, known), self.full.estimate
        if (
            start.diverging is not None
            or specification.response in edited
            or estimator.least_squares
        ):
            return self._fitted(specification, rows, states, estimator, X, basis, None, whole)
        if own and not self.predictors.learned:
            start = start._replace(coefficients=basis.from_design(start.coefficients))
        else:  # other columns: start from the nearest that they come to the full fit
            target = self._full_linear if rows is None else self._full_linear[rows]
            weighted = target if estimator.weights is None else (target.T * estimator.weights).T
            nearest = basis.whitener @ (basis.whitener.T @ (basis.matrix.T @ weighted))
            start = start._replace(coefficients=nearest)
        return self._fitted(specification, rows, states, estimator, X, basis, start, whole)

    def _gram_of(self, rows: Array) -> Array | None:
        """For a wide design, the total less the other rows' share, if that keeps its digits."""
        full, weights = self.full, self.estimator.weights
        if self.predictors.learned or full.X.shape[1] < 64 or full.basis.back is not None:
            return None
        others = (np.bincount(rows, minlength=len(full.X)) == 0).nonzero()[0]
        if len(others) + len(rows) > len(full.X) or len(others) > len(rows):
            return None
        left = full.basis.gram - gram(
            take_rows(full.X, others), None if weights is None else weights[others]
        )
        faint = (left.diagonal() < 1e-3 * full.basis.gram.diagonal()).nonzero()[0]
        if full.X[np.ix_(rows, faint)].any():
            return None
        left[faint] = left[:, faint] = 0
        return left

    @cached_property
    def _full_linear(self) -> Array:
        return self.full.X @ self.full.estimate.coefficients

    def design(self, data: pd.DataFrame, formula: str | None, edited: tuple[str, ...]) -> Design:
        """What `cvkit_design` returns."""
        predictors, rows = self._variant(formula, None).predictors, self._positions(data)
        _, _, X, estimator = self._arrays(predictors, rows, data, edited)
        return Design(
            X,
            predictors.names,
            predictors.terms,
            estimator.y,
            estimator.weights,
            least_squares=estimator.least_squares,
            learned=predictors.learned,
            nested=predictors.nested,
            search=self._search if self._has_likelihood else None,
            positions=rows,
            offset=estimator.cases.get("offset"),
            family=estimator.glm_family,
        )

    @cached_property
    def _has_likelihood(self) -> bool:
        overridden = type(self.estimator).log_likelihood is not Estimator.log_likelihood
        return (overridden or "log_density" in self.estimator.kinds) and not self._penalised

    def _search(self, design: Design) -> Any:
        rows = slice(None) if design.positions is None else design.positions
        return self.estimator.take(rows).with_response(design.response).search(design)

    def solver(self, data: pd.DataFrame, approximate: bool, effects: Effects) -> FoldSolver:
        """What `cvkit_fold_solver` returns."""
        rows = self._positions(data)
        fast_path = partial(self._fast_path, rows, approximate, effects)
        if self.predictors.learned and not self._penalised:
            return Relearner(self.fit_rows, rows, effects, self.predictors, fast_path)
        fast = None if self.predictors.learned else fast_path(None)
        return fast or ArrayRefitter(self.fit_rows, rows, effects)

    def _fast_path(
        self, rows: Array | None, approximate: bool, effects: Effects, learn_from: Array | None
    ) -> FoldSolver | None:
        fit = self.fit_rows(rows, learn_from=learn_from)
        is_separated = fit.on_basis.diverging is not None
        if not fit.on_basis.converged or (is_separated and not fit.estimator.takes_separation):
            return None
        fast = fit.estimator.solver(fit.basis, fit.on_basis, approximate, effects)
        if fast is not None:
            fast.coefficient_names = fit.estimator.parameter_names(self.predictors.names)
        return fast

    def reconcile(
        self,
        stopped_short: Callable[[], str | None],
        confirm: Callable[[MatrixFit], bool] = lambda fit: True,
    ) -> None:
        """Check that the starting estimate is the fit of this model to these data.

        Args:
            stopped_short: Called if it is not. It returns a note if the user's fit may merely
                have missed its optimum, and None if the data must have changed since.
            confirm: Then given cvkit's own fit, it says whether the model's library takes that
                for the optimum too.
        """
        predictors, given = self.predictors, self._start
        assert given is not None
        predictors.refuse_if_edited(thoroughly=predictors.learned)
        predictors.check_rows_read(syntax.names_in(self.specification.response))
        fit, X = self.full, predictors.fitted_matrix
        if fit.X is not X:  # the user's splines saw incomplete rows too
            with collecting():
                basis = self._basis(X, self.estimator)
                start = given._replace(coefficients=basis.from_design(given.coefficients))
                fit = self._fitted(self.specification, None, {}, self.estimator, X, basis, start, X)
        given = given._replace(coefficients=fit.basis.from_design(given.coefficients))
        distance = self.estimator.distance(fit.basis, fit.on_basis, given)
        separated = fit.on_basis.diverging is not None  # every fit then stops somewhere else
        if separated or distance <= self.estimator.resolution(fit.on_basis):
            return
        explain_gap(fit, stopped_short(), confirm)

    def _fitted(
        self,
        specification: Specification,
        rows: Array | None,
        states: States,
        estimator: Estimator,
        X: Array,
        basis: Basis,
        start: Estimate | None,
        whole: Array | None,
    ) -> MatrixFit:
        estimate = estimator.fit(basis, start)
        unsettled = estimate.diverging is not None or not estimate.converged
        if unsettled and start is not None and rows is not None:
            estimate = estimator.fit(basis, None)  # where it stops must owe nothing to test rows
        report_fit(specification, basis, estimate, is_fold=rows is not None)
        return MatrixFit(
            specification, rows, states, estimator, X, basis, estimate, whole, origin=self
        )
