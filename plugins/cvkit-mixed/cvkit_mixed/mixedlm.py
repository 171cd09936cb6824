"""statsmodels' MixedLM, restated for the engine."""

import copy
import warnings
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from statsmodels.base.model import LikelihoodModel
from statsmodels.regression.mixed_linear_model import MixedLM, MixedLMParams

from cvkit import ModelInfo, kit, note
from cvkit.kit import Array
from cvkit_mixed.families import MixedFamily
from cvkit_mixed.methods import Linear
from cvkit_mixed.mixedlm_columns import component_columns, effect_columns
from cvkit_mixed.model import MixedModel
from cvkit_mixed.state import State
from cvkit_mixed.terms import RandomFactor, level_keys

_SAME = 0.01  # residual standard deviations: more than statsmodels' tolerance lets a fit drift


def describe(result: Any, data: pd.DataFrame | None) -> ModelInfo | None:
    """The description of a fit, or None if the engine's model would be another one."""
    model = result.model
    if not _has_known_settings(result):
        return None
    fit = kit.StatsmodelsFit.of(result, data, names=model.exog_names[: model.k_fe])
    sample, labels = fit.predictors.sample, pd.Index(model.group_labels)
    members = [np.asarray(model.row_indices[label]) for label in model.group_labels]
    codes = np.empty(len(model.endog), dtype=np.intp)
    codes[np.concatenate(members)] = np.arange(len(members)).repeat([len(m) for m in members])
    column = _group_column(sample.data, labels, codes, model.data.exog_re_names[:1])
    name, groups = ("its groups", None) if column is None else (str(column), (column,))
    main = RandomFactor(name, groups, codes, labels, ())
    found = [_group_effects(result, main, sample)] if model.k_re else []
    found += [_component(model.exog_vc, k, main, members, sample) for k in range(model.k_vc)]
    factors = tuple(each for each in found if each and 1 < len(each.labels) < len(model.endog))
    if len(factors) < len(found):
        return None

    cases = {"y": np.array(model.endog, dtype=float), "rows": np.arange(len(model.endog))}
    estimator = Linear(cases, factors, MixedFamily(), result.method == "REML")
    estimate = kit.Estimate(np.asarray(result.fe_params, dtype=float))

    template_model = MixedModel(
        kit.Specification(fit.predictors, estimator, fit.formula, fit.response)
    )
    settled, confirm = (
        MixedModel(template_model.specification, estimate),
        partial(_confirms, result),
    )

    def settle(template: kit.MatrixModel) -> MixedModel:
        settled.check_random_terms()
        if not _same_variances(result, settled.full.estimate.state) and confirm(settled.full):
            note(kit.STOPPED_SHORT, warn=True)
        return settled

    info = template_model.describe("MixedLM")
    fields = {name: getattr(info, name) for name in ("groups", "standalone", "n_parameters")}
    return fit.describe(estimator, estimate, confirm=confirm, settle=settle, **fields)


def _has_known_settings(result: Any) -> bool:
    """Whether the fit maximised the plain likelihood, with free fixed effects and components."""
    model = result.model
    if type(model) is not MixedLM or not hasattr(result, "freepat"):  # fit_regularized has none
        return False
    # Without use_sqrt, the search may leave the positive semidefinite covariances.
    if model.fe_pen is not None or result.cov_pen is not None or not result.use_sqrt:
        return False
    pattern = result.freepat
    return pattern is None or bool(np.all(pattern.fe_params) and np.all(pattern.vcomp))


def _confirms(result: Any, optimum: kit.MatrixFit) -> bool:
    """Whether statsmodels' own search, started at the engine's optimum, stays there."""
    model, state = copy.copy(result.model), optimum.estimate.state
    model.reml, model._freepat, model.cov_pen = result.method == "REML", result.freepat, None
    covariances = []
    for each in state.factors:
        # statsmodels cannot start from a singular covariance, so each gets a negligible ridge.
        Z = each.columns(np.arange(state.problem.n), None)
        covariance = each.root @ each.root.T / state.scale
        ridge = 1e-8 * (covariance.diagonal() + 1 / np.mean(Z**2, axis=0))
        covariances.append(covariance + np.diag(ridge))
    effects = covariances.pop(0) if model.k_re else np.empty((0, 0))
    start = MixedLMParams.from_components(cov_re=effects, vcomp=np.ravel(covariances))
    with warnings.catch_warnings(action="ignore"):
        # MixedLM.fit would go on to invert a Hessian, which is singular on the boundary.
        packed = start.get_packed(use_sqrt=True, has_fe=False)
        found = LikelihoodModel.fit(model, packed, "bfgs", disp=False, skip_hessian=True).params
        end = MixedLMParams.from_packed(found, model.k_fe, model.k_re, True, has_fe=False)
        coefficients = model.get_fe_params(end.cov_re, end.vcomp)[0]
    change = optimum.X @ (coefficients - optimum.estimate.coefficients)
    return bool(np.mean(change**2) < _SAME**2 * state.scale)


def _same_variances(result: Any, state: State) -> bool:
    """Whether the fit gives each row nearly the variances that the converged fit does."""
    covariances = [np.asarray(result.cov_re)] * bool(result.model.k_re)
    covariances += [np.array([[each]]) for each in result.vcomp]
    gap, total = abs(result.scale - state.scale), state.scale
    for fitted, theirs in zip(state.factors, covariances, strict=True):
        Z, ours = fitted.columns(np.arange(state.problem.n), None), fitted.root @ fitted.root.T
        gap = gap + abs(np.einsum("nq,nq->n", Z @ (theirs - ours), Z))
        total = total + np.einsum("nq,nq->n", Z @ ours, Z)
    return bool(np.mean(gap / total) < 0.01)


def _group_effects(result: Any, main: RandomFactor, sample: kit.Sample) -> RandomFactor | None:
    """The effects of ``groups`` and ``re_formula``: all correlated, or else none."""
    model, pattern = result.model, result.freepat
    Z, q = np.array(model.exog_re, dtype=float), model.k_re
    parts = [list(range(q))]
    if pattern is not None and not np.all(np.asarray(pattern.cov_re)[np.tril_indices(q)]):
        diagonal = np.array_equal(np.tril(pattern.cov_re), np.eye(q))
        if not diagonal or np.tril(result.cov_re, -1).any():
            return None
        parts = [[column] for column in range(q)]

    names = [str(name) for name in model.data.exog_re_names]
    terms = [effect_columns(Z[:, part], tuple(names[c] for c in part), sample) for part in parts]
    return replace(main, terms=terms)


def _group_column(frame: pd.DataFrame, labels: pd.Index, codes: Array, hints: list[str]) -> Any:
    """The column that holds the groups. statsmodels keeps only their values."""
    for name in sorted(frame.columns.unique(), key=lambda name: name not in hints):
        column = frame[name]
        likely = column.ndim == 1 and str(column.iloc[-1]) == str(labels[codes[-1]])
        if likely and np.array_equal(labels.get_indexer(column), codes):
            return name
    return None


def _component(
    spec: Any, place: int, main: RandomFactor, members: list[Array], sample: kit.Sample
) -> RandomFactor | None:
    """A variance component. If each row has one entry, its columns are the levels of a factor."""
    n = sum(map(len, members))
    keys, values, first = np.empty(n, dtype=np.intp), np.zeros((n, 1)), 0
    for rows, matrix in zip(members, spec.mats[place], strict=True):
        matrix = matrix.toarray() if sparse.issparse(matrix) else np.asarray(matrix)
        if len(matrix) != len(rows) or not matrix.size or (matrix != 0).sum(axis=1).max() > 1:
            return None
        keys[rows], values[rows, 0] = first + abs(matrix).argmax(axis=1), matrix.sum(axis=1)
        first += matrix.shape[1]
    labels, codes = np.unique(keys, return_inverse=True)

    # A column named C(class)[a]:x gives the levels of class within each group a slope on x.
    parts = kit.split(str(next(iter(spec.colnames[place][0]), "")), ":")
    slope = ":".join(part for part in parts if not part.endswith("]")) or "Intercept"
    inner = [c for part in parts for c in kit.names_in(part.rpartition("[")[0]) if c in sample.data]
    terms = [component_columns(values, slope, main, sample)]
    factor = RandomFactor(str(spec.names[place]), None, codes, pd.Index(labels), terms)
    if main.groups is None:
        return factor
    groups = tuple(dict.fromkeys([*main.groups, *inner]))
    named_codes, named = level_keys(sample.data, groups).factorize()
    if not np.array_equal(named_codes, pd.factorize(codes)[0]):
        return factor
    return replace(factor, groups=groups, codes=named_codes, labels=named)
