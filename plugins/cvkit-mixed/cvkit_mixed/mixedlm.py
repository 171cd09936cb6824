"""statsmodels' MixedLM, restated for the engine."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from cvkit import ModelInfo, kit, note
from cvkit.kit import Array
from cvkit_mixed.estimator import Linear
from cvkit_mixed.families import MixedFamily
from cvkit_mixed.model import MixedModel
from cvkit_mixed.terms import RandomFactor, StoredColumns, level_keys


def describe(result: Any, data: pd.DataFrame | None) -> ModelInfo | None:
    """The description of a fit, or None if the engine's model would be another one."""
    model = result.model
    if type(model).__name__ != "MixedLM" or model.fe_pen is not None or result.cov_pen is not None:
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
    if len(factors) < len(found) or not _all_else_free(getattr(result, "freepat", None)):
        return None

    cases = {"y": np.array(model.endog, dtype=float), "rows": np.arange(len(model.endog))}
    estimator = Linear(cases, factors, MixedFamily(), result.method == "REML")
    estimate = kit.Estimate(np.asarray(result.fe_params, dtype=float))

    def stopped_short() -> str | None:
        # The model keeps copies by group, which an edit of the user's arrays does not reach.
        order = np.concatenate(members)
        pairs = [(model.endog, model.endog_li), (model.exog, model.exog_li)]
        unchanged = all(np.array_equal(now[order], np.concatenate(then)) for now, then in pairs)
        return kit.STOPPED_SHORT if unchanged else None

    def settle(template: kit.MatrixModel) -> MixedModel:
        settled = MixedModel(template.specification, estimate)
        if not _same_variances(result, settled.full.estimate.state) and stopped_short():
            note(kit.STOPPED_SHORT, warn=True)
        return settled

    own = MixedModel(kit.Specification(fit.predictors, estimator, fit.formula, fit.response))
    info = own.describe("MixedLM")
    fields: dict[str, Any] = {"groups": info.groups, "standalone": info.standalone}
    return fit.describe(estimator, estimate, stopped_short=stopped_short, settle=settle, **fields)


def _all_else_free(pattern: Any) -> bool:
    return pattern is None or bool(np.all(pattern.fe_params) and np.all(pattern.vcomp))


def _same_variances(result: Any, state: Any) -> bool:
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
    model, pattern = result.model, getattr(result, "freepat", None)
    Z, q = np.array(model.exog_re, dtype=float), model.k_re
    parts = [list(range(q))]
    if pattern is not None and not np.all(np.asarray(pattern.cov_re)[np.tril_indices(q)]):
        diagonal = np.array_equal(np.tril(pattern.cov_re), np.eye(q))
        if not diagonal or np.tril(result.cov_re, -1).any():
            return None
        parts = [[column] for column in range(q)]

    names = [str(name) for name in model.data.exog_re_names]
    terms = [_stored(Z[:, part], tuple(names[c] for c in part), sample) for part in parts]
    return replace(main, terms=terms)


def _stored(values: Array, names: tuple[str, ...], sample: kit.Sample) -> StoredColumns:
    reads = frozenset(column for name in names for column in kit.names_in(name))
    return StoredColumns(values, names, _Rebuilder(values, names, sample), reads)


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
    terms = [_stored(values, (slope,), sample)]
    factor = RandomFactor(str(spec.names[place]), None, codes, pd.Index(labels), terms)
    if main.groups is None:
        return factor
    groups = tuple(dict.fromkeys([*main.groups, *inner]))
    named_codes, named = level_keys(sample.data, groups).factorize()
    if not np.array_equal(named_codes, pd.factorize(codes)[0]):
        return factor
    return replace(factor, groups=groups, codes=named_codes, labels=named)


@dataclass(frozen=True, eq=False)
class _Rebuilder:
    """Evaluates stored columns on new rows. Their formula is lost, but their names spell it."""

    values: Array
    names: tuple[str, ...]
    sample: kit.Sample

    def __call__(self, frame: pd.DataFrame) -> Array:
        pairs = zip(self.values.T, self.names, strict=True)
        return np.column_stack([self._column(values, name, frame) for values, name in pairs])

    def _column(self, values: Array, name: str, frame: pd.DataFrame) -> Array:
        if (values == values[0]).all():
            return np.full(len(frame), values[0])
        # A level or a spline's column is named by its term and a suffix in square brackets.
        term = ":".join(part.rpartition("[")[0] or part for part in kit.split(name, ":"))
        for formula in (f"~ {term}", f"~ 0 + {term}"):
            try:
                found = kit.Predictors.from_formula(formula, self.sample)
            except ValueError:
                continue
            if (same := np.isclose(found.matrix, values[:, None]).all(axis=0)).any():
                matrix = found.assemble(found.values(frame, found.states, True), len(frame))
                return matrix[:, np.argmax(same)]
        raise ValueError(
            f"The fit does not record how its random-effect column {name!r} was made, so it "
            "cannot be made for new rows. Fit the model with cvkit_mixed.lmm()."
        )
