"""One fold's training rows and the model to fit to them: what a selection step works on."""

import zlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from cvkit.common.arrays import Array
from cvkit.common.errors import PluginError
from cvkit.common.frames import as_floats, as_frame, unknown_column
from cvkit.common.notes import collecting, note
from cvkit.contract.criteria import Criterion
from cvkit.contract.description import Estimates
from cvkit.contract.design import Design, Selection
from cvkit.contract.folds import Folds
from cvkit.contract.kinds import Kind
from cvkit.fitting.on_rows import Edit, ModelOnRows
from cvkit.formulas import syntax
from cvkit.models.claimed import ClaimedModel
from cvkit.models.comparable import check_same_sample
from cvkit.running.execution import default_criterion
from cvkit.running.options import Options
from cvkit.running.plan import Plan, reserved_columns
from cvkit.scoring.scorer import read_criteria
from cvkit.selection import tuning
from cvkit.selection.tuning import InnerScore

Step: TypeAlias = Callable[["Training"], "Training"]


class Alternative:
    """Another model of the same rows, checked once. Pass it to `Training.with_model`."""

    def __init__(self, model: ClaimedModel) -> None:
        self._model = model


class Training:
    """The training rows of one fold, and the model chosen for them so far.

    A step takes one and returns another, made by a ``with_`` method. It never sees test rows.
    A step may also have a method ``prepare(training)``, which is called once, with no rows, and
    returns the step to use.
    """

    def __init__(self, on: ModelOnRows, alternatives: list[ClaimedModel] | None = None) -> None:
        self._on, self._alternatives = on, [] if alternatives is None else alternatives

    @classmethod
    def of(cls, model: Any, data: Any = None, *, response: Any = None) -> "Training":
        """All the rows of a model, for trying out a step by itself."""
        return cls.with_folds(model, data, response=response, seed=0)[0]

    @classmethod
    def with_folds(cls, model: Any, data: Any = None, **options: Any) -> tuple["Training", Folds]:
        """All the rows of a model, and the folds that `cv` would make with these options."""
        checked = Options.of("with_folds", **options)
        frame, reserved = None if data is None else as_frame(data), reserved_columns(checked)
        claimed = ClaimedModel.of(model, frame, checked.response, reserved, checked.plugin)
        plan = Plan.of(claimed, checked, has_steps=True)
        with collecting(filtered=True) as notes:
            claimed = claimed.prepared(plan.units.clusters and plan.units.clusters.codes)
        for each in notes:
            if not each.of_estimate:  # the caller makes fits of its own
                note(each.text, warn=each.warn, topic=each.topic)
        criterion = read_criteria(checked.criterion or default_criterion([claimed]))[0]
        fit_options = plan.fit_options._replace(criterion=criterion)
        folds = Folds.of_repeats([plan.folds(repeat) for repeat in range(plan.reps)])
        return cls(ModelOnRows.of(claimed, plan.units, fit_options)), folds

    def __repr__(self) -> str:
        return f"Training({self.formula or self.name!r}, {len(self.positions):,} rows)"

    @property
    def name(self) -> str:
        """What the model is called."""
        return self._on.model.name

    @property
    def response(self) -> str:
        """What the response is called."""
        return self._on.model.response.name

    @property
    def formula(self) -> str | None:
        """The current formula, or None if the model has none."""
        return self._on.formula

    @property
    def terms(self) -> tuple[str, ...]:
        """The current formula's fixed terms, without the intercept or any with no column left."""
        terms, design = self._parsed().terms, None if self.columns is None else self.design()
        if design is None:
            return terms
        left = {term.factors for term in design.terms}
        return tuple(term for term in terms if syntax.factors_of(term) in left)

    @property
    def columns(self) -> tuple[str, ...] | None:
        """The design's columns, if a step has chosen among them."""
        return self._on.columns

    @property
    def selection(self) -> Selection:
        """The record of what has been chosen."""
        return self._on.selection

    @property
    def data(self) -> pd.DataFrame:
        """The training rows, with any transformations made."""
        return self._on.data

    @property
    def positions(self) -> Array:
        """The training rows' places among the rows that the model used."""
        return self._on.positions

    @property
    def frequencies(self) -> Array:
        """How many cases each training row stands for."""
        given = self._on.model.info.frequencies
        return np.ones(len(self.positions)) if given is None else given[self.positions]

    @property
    def weights(self) -> Array | None:
        """The training rows' weights in the score, if any."""
        weights = self._on.units.weights
        return None if weights is None else weights[self.positions]

    @property
    def edited(self) -> tuple[str, ...]:
        """The columns that steps have transformed."""
        return self._on.edited

    @property
    def is_original(self) -> bool:
        """Whether this is still the user's own model, on all of its rows."""
        return self._on.rows is None and self._on.is_unchanged

    @property
    def method(self) -> str:
        """The run's ``method``. With ``"refit"``, a step should take no shortcuts."""
        return self._on.options.method

    @property
    def n_parameters(self) -> int | None:
        """How many parameters the current model has, if that is known."""
        return self._on.n_parameters

    @cached_property
    def rng(self) -> np.random.Generator:
        """A generator that depends only on the run's seed and on these rows."""
        which = zlib.crc32(self.positions.astype(np.int64).tobytes())
        return np.random.default_rng([self._on.options.entropy, which])

    @property
    def criterion(self) -> Criterion:
        """The run's first criterion, by which a step should tune."""
        return tuning.criterion(self._on)

    def inner_folds(self, k: int | str | None = None) -> Folds:
        """Split the training rows as the run splits all rows, with its clusters and strata.

        Copies of a row stay together. Each call draws new folds from `rng`.

        Args:
            k: The number of folds, or ``"loo"``, as for `cv`.
        """
        return tuning.inner_folds(self._on, self.rng, k)

    def cross_validate(self, folds: Folds) -> InnerScore:
        """The `criterion` of the current model, on folds from `inner_folds`."""
        return tuning.cross_validate(self._on, folds)

    def score(self, predictions: Array, folds: Folds, kind: Kind = "mean") -> InnerScore:
        """The `criterion` of a step's own predictions, one for each entry of ``folds.rows``."""
        return tuning.score_predictions(self._on, predictions, folds, kind)

    def fit(self) -> Any:
        """Fit the current model to the training rows."""
        return self._on.fit

    def estimates(self) -> Estimates | None:
        """The coefficients and log-likelihood of `fit`, if the model's plugin reports them."""
        return self._on.estimates()

    def design(self) -> Design | None:
        """The current formula's design on the training rows, if the model's plugin offers it."""
        return self._on.design

    def gram(self) -> Array:
        """The cross-products of the design's columns and, last, the response: see `Design`."""
        design = self.design()
        if design is None:
            raise ValueError(f"{self.name} has no design matrix. Work from data and fit().")
        return design.gram()

    def with_formula(self, formula: str) -> "Training":
        """Use another right-hand side. The response, if it is given, must stay the same."""
        ours, theirs = self._parsed(), syntax.parse(formula)
        if theirs.response and "".join(theirs.response.split()) != "".join(ours.response.split()):
            raise ValueError(
                f"The formula {formula!r} changes the response from {ours.response!r}, so its "
                "predictions could not be scored. Use with_transform(), with an inverse."
            )
        return self._with_parsed(theirs._replace(response=ours.response))

    def with_terms(self, terms: Iterable[str]) -> "Training":
        """Use these fixed terms. The intercept and any random effects stay as they are."""
        return self._with_parsed(self._parsed().with_terms(t for t in terms if t != "Intercept"))

    def _with_parsed(self, formula: syntax.Formula) -> "Training":
        same = formula == self._parsed()
        return self._but(
            formula=self.formula if same else str(formula),
            columns=None,
            coefficients=None,
            selection=self.selection._replace(
                terms=formula.terms, candidates=self.selection.candidates or self.terms
            ),
        )

    def with_columns(self, names: Iterable[str]) -> "Training":
        """Use these columns of the `design`. Name the intercept too, if it is to stay."""
        design, names = self.design(), tuple(names)
        if design is None:
            raise ValueError(f"{self.name} has no design matrix. Use with_terms().")
        constant = None if design.intercept is None else design.names[design.intercept]
        chosen = tuple(name for name in names if name != constant)
        offered = tuple(name for name in design.names if name != constant)
        selection = self.selection._replace(terms=chosen, candidates=offered)
        return self._but(columns=names, coefficients=None, selection=selection)

    def among(self, candidates: Iterable[Any]) -> "Training":
        """Record what there was to choose from, so that results list what no fold chose."""
        if self.selection.model is not None and self.selection.terms is not None:
            return self  # results count models before terms
        return self._but(selection=self.selection._replace(candidates=tuple(candidates)))

    def with_transform(
        self,
        column: str,
        function: Callable[[pd.Series], Any],
        *,
        inverse: Callable[[Array], Array] | None = None,
        power: float | None = None,
    ) -> "Training":
        """Replace a column by a function of it, in training rows and wherever the model predicts.

        Args:
            column: The column's name.
            function: Acts on each value alone. Learn whatever it needs from `data` first.
            inverse: For the response only: takes predictions back to the original scale.
            power: A figure to record in `Selection.powers`.
        """
        if column not in self._on.model.data.columns:
            raise unknown_column(column, self._on.model.data, "The transformation")
        if column in syntax.names_in(self.response) or column == self.response or inverse:
            self._check_response_transform(column, inverse)
        powers: Mapping[str, float] | None = self.selection.powers
        if power is not None:
            powers = {**(powers or {}), column: power}
        edits = (*self._on.edits, Edit(column, function, inverse))
        selection = self.selection._replace(powers=powers)
        return Training(replace(self._on, edits=edits, coefficients=None, selection=selection))

    def _check_response_transform(self, column: str, inverse: Any) -> None:
        response, values = self._on.model.response, self._on.model.data[column]
        plain = response.classes is None and pd.api.types.is_numeric_dtype(values)
        if not (inverse and plain and np.array_equal(as_floats(values), response.values)):
            raise ValueError(
                f"{column!r} cannot be transformed as the response {self.response!r}. That needs "
                "a response that is a plain numeric column, and an inverse to take predictions "
                "back to its scale."
            )

    def with_coefficients(self, coefficients: Any) -> "Training":
        """Use these coefficients, one for each column of the `design`, and do not refit them.

        Only the columns whose coefficients are not zero count as chosen.
        """
        design, binding = self.design(), self._on.model.binding
        if design is None or not binding.takes("cvkit_refit", "coefficients"):
            raise ValueError(f"{self.name} cannot be given coefficients. Use with_terms().")
        values = as_floats(coefficients)
        if values.shape != (len(design.names),) or not np.isfinite(values).all():
            raise PluginError(
                f"with_coefficients needs a finite number for each of the design's "
                f"{len(design.names)} columns, and was given shape {values.shape}."
            )
        kept = (values != 0) | (np.arange(len(values)) == design.intercept)
        names = [name for name, keep in zip(design.names, kept, strict=True) if keep]
        return self.with_columns(names)._but(coefficients=values[kept])

    def with_tuning(self, **values: Any) -> "Training":
        """Record the values chosen for tuning parameters, for `Selection.tuning`."""
        chosen = {**(self.selection.tuning or {}), **values}
        return self._but(selection=self.selection._replace(tuning=chosen))

    def with_rows(self, keep: Any) -> "Training":
        """Train on fewer rows: those of `data` where ``keep`` is true."""
        rows = self.positions[np.asarray(keep, dtype=bool)]
        return Training(replace(self._on, rows=rows, coefficients=None))

    def with_model(self, model: Any, name: Any = None) -> "Training":
        """Use another model of the same rows and response, recorded as ``name``."""
        other = (model if isinstance(model, Alternative) else self.alternative(model, name))._model
        selection = self.selection._replace(terms=None, model=other.name if name is None else name)
        return self._but(
            model=other,
            formula=other.info.formula,
            columns=None,
            coefficients=None,
            selection=selection,
        )

    def alternative(self, model: Any, name: Any = None) -> Alternative:
        """Check another model once, for use by `with_model` in many folds."""
        ours, options, clusters = self._on.model, self._on.options, self._on.units.clusters
        if model is ours.given:
            return Alternative(ours)
        data = None if options.response is None else ours.source
        other = ClaimedModel.of(model, data, options.response, options.reserved)
        pair = {"being validated": ours, other.name if name is None else name: other}
        check_same_sample(pair, any_coding=True)
        self._alternatives.append(other := other.prepared(clusters and clusters.codes))
        return Alternative(other)

    def _but(self, **changes: Any) -> "Training":
        """A changed copy that has the same rows, and so the same generator."""
        other = Training(self._on.but(**changes))
        if "rng" in vars(self):
            other.rng = self.rng
        return other

    def _parsed(self) -> syntax.Formula:
        if self.formula is None:
            raise ValueError(
                f"{self.name} has no formula, so its terms cannot be chosen. Fit it from a "
                "formula, or make the choice inside a function of the training rows."
            )
        return syntax.parse(self.formula)
