"""Reading the layout of a design from patsy or formulaic."""

import re
import sys
from collections import ChainMap
from collections.abc import Iterable, Mapping
from inspect import ismodule
from typing import Any

import numpy as np
import pandas as pd
import patsy

from cvkit.common.arrays import Array, blocks
from cvkit.common.frames import Sample
from cvkit.common.notes import listing
from cvkit.formulas import arithmetic, syntax
from cvkit.formulas.layout import Factor, Layout, Product, TermLayout
from cvkit.formulas.transforms import formulaic_names
from cvkit.formulas.variables import Column, Stored, unwrapped

MOST_LEVELS = 5_000
_PATSY_NAMES = {"np": np} | {name: getattr(patsy.builtins, name) for name in patsy.builtins.__all__}


def callers_names(names: Iterable[str], any_caller: bool = True) -> dict[str, Any]:
    """What the user's code, further up the stack, means by these names.

    Unless ``any_caller``, only the nearest supplies data; the others, functions and modules.
    Otherwise a misspelt column would be found in some stranger's local variables.
    """
    wanted, nearest = set(names), True
    found: dict[str, Any] = {}
    frame: Any = sys._getframe(1)
    while frame and wanted:
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package not in ("cvkit", "pluggy", "functools") and not package.startswith("cvkit_"):
            scope = ChainMap(frame.f_locals, frame.f_globals)
            for name in wanted.intersection(scope):
                if nearest or any_caller or callable(scope[name]) or ismodule(scope[name]):
                    found[name] = scope[name]
            wanted, nearest = wanted - found.keys(), False
        frame = frame.f_back
    return found


def is_patsy(spec: Any) -> bool:
    """Whether patsy, and not formulaic, made this description of a design."""
    return isinstance(spec, patsy.DesignInfo)


def captured_names(spec: Any) -> Mapping[str, Any]:
    """The outside names that a patsy design was built with."""
    infos = spec.factor_infos.values() if is_patsy(spec) else ()
    scopes = [(info.factor.code, info.state["eval_env"].namespace) for info in infos]
    return {
        name: scope[name]
        for code, scope in scopes
        for name in syntax.names_in(code)
        if name in scope and scope[name] is not _PATSY_NAMES.get(name)
    }


def _names_for(
    code: str, sample: Sample, known: Mapping[str, Any], engine: Any, any_caller: bool = True
) -> dict[str, Any]:
    """The engines' own names come before the stack's, where ``C`` or ``I`` may mean anything."""
    names = [name for name in syntax.names_in(code) if name not in sample.source.columns]
    scope = ChainMap(known, engine)  # type: ignore[arg-type]
    found = {name: scope[name] for name in names if name in scope}
    return callers_names(set(names) - found.keys(), any_caller) | found


def expression(code: str, sample: Sample) -> Column:
    """Code whose outside names are patsy's or the caller's."""
    return arithmetic.variable(code, sample, _names_for(code, sample, {}, _PATSY_NAMES))


def read(spec: Any, sample: Sample, matrix: Array | None, names: Iterable[str] = ()) -> Layout:
    """The layout of a patsy ``DesignInfo`` or a formulaic ``ModelSpec``.

    ``matrix`` and its column ``names`` supply any factor that can no longer be evaluated.
    """
    if is_patsy(spec):
        return _read_patsy(spec, sample)
    return _read_formulaic(spec, sample, matrix, list(names))


def _read_patsy(spec: Any, sample: Sample) -> Layout:
    factors, columns = {}, sample.source.columns
    for factor, info in spec.factor_infos.items():
        code = factor.code
        if code.isidentifier() and code in columns:
            variable = Column(code)
        else:
            variable = arithmetic.variable(code, sample, info.state["eval_env"].namespace)
        factors[code] = Factor(variable, info.categories)

    def product(subterm: Any) -> Product:
        contrasts = {factor: each.matrix for factor, each in subterm.contrast_matrices.items()}
        return Product(tuple((factor.code, contrasts.get(factor)) for factor in subterm.factors))

    column_names, slices = spec.column_names, spec.term_slices
    terms = [
        TermLayout(
            term.name(),
            tuple(factor.code for factor in term.factors),
            tuple(map(product, subterms)),
            tuple(column_names[slices[term]]),
        )
        for term, subterms in spec.term_codings.items()
        if subterms
    ]
    return Layout(factors, terms)


def _read_formulaic(spec: Any, sample: Sample, matrix: Array | None, names: list[str]) -> Layout:
    def contrasts(scoped: Any) -> Array | None:
        coding = spec.encoder_state[scoped.factor.expr][1].get("contrasts")
        return None if coding is None else np.asarray(coding.get_coding_matrix(scoped.reduced))

    terms = []
    for term, scoped_terms, columns in spec.structure:
        codes = tuple(f.expr for f in term.factors if f.expr in spec.encoder_state)
        products = tuple(
            Product(tuple((f.factor.expr, contrasts(f)) for f in scoped.factors), scoped.scale)
            for scoped in scoped_terms
        )
        if columns:
            terms.append(TermLayout(":".join(codes) or "Intercept", codes, products, (*columns,)))

    def variable(code: str) -> Column:
        if code in sample.source.columns:
            return Column(code)
        try:
            return arithmetic.variable(
                code, sample, _names_for(code, sample, {}, formulaic_names())
            )
        except NameError as error:
            # formulaic keeps no environment, but a numeric main effect is in the design itself.
            own = next((term.names for term in terms if term.factors == (code,)), None)
            if own is None or matrix is None or "categories" in spec.encoder_state[code][1]:
                raise ValueError(
                    f"{error}, and formulaic does not keep it. Define it where you call cvkit, "
                    "or fit the model with patsy."
                ) from None
            return Stored(code, matrix[:, [names.index(name) for name in own]])

    factors = {}
    for code in dict.fromkeys(code for term in terms for code in term.factors):
        levels = spec.encoder_state[code][1].get("categories")
        factors[code] = Factor(variable(code), None if levels is None else tuple(levels))
    return _with_unlisted_levels(Layout(factors, terms), sample)


def _with_unlisted_levels(layout: Layout, sample: Sample) -> Layout:
    """formulaic codes a value outside ``C(g, levels=...)`` as a row of zeros."""
    factors, added = dict(layout.factors), {}
    for code, (expression, levels) in layout.factors.items():
        if levels is not None and "levels" in code:
            values = pd.Series(unwrapped(expression.evaluate(sample.data, {}))).dropna()
            added[code] = values[~values.isin(levels)].unique().tolist()
            factors[code] = Factor(expression, (*levels, *added[code]))

    def padded(product: Product) -> Product:
        parts = [
            (code, np.pad(contrasts, [(0, len(added[code])), (0, 0)]))
            if contrasts is not None and code in added
            else (code, contrasts)
            for code, contrasts in product.parts
        ]
        return product._replace(parts=tuple(parts))

    terms = [term._replace(products=tuple(map(padded, term.products))) for term in layout.terms]
    return Layout(factors, terms)


def specify(
    formula: syntax.Formula, sample: Sample, known: Mapping[str, Any], use_patsy: bool = True
) -> Any:
    """Have an engine settle the levels, contrasts and columns of a right-hand side."""
    # The engines' parsers recurse once for each plus sign, so a long sum goes in brackets.
    sums = [f"({' + '.join(formula.terms[part])})" for part in blocks(len(formula.terms), 1, 100)]
    right = str(syntax.Formula("", tuple(sums), formula.intercept))[1:]
    codes = {code for term in formula.terms for code in syntax.split(term, ":")}
    engine_names = _PATSY_NAMES if use_patsy else formulaic_names()
    scope: dict[str, Any] = {}
    for code in codes:
        scope |= _names_for(code, sample, known, engine_names, any_caller=False)
    for term in formula.terms:
        _refuse_many_levels(term, sample.source)
    frame = sample.source
    try:
        if not use_patsy:
            import formulaic

            return formulaic.model_matrix(right, frame, context=scope).model_spec
        data = _for_patsy(frame, codes)
        return patsy.incr_dbuilder(right, lambda: iter([data]), patsy.EvalEnvironment([scope]))
    except Exception as error:
        cause = str(getattr(error, "message", error)).splitlines()[0]
        raise ValueError(
            f"The terms {listing(formula.terms, 12)} cannot be evaluated on the data: {cause}. "
            "Check the names of their columns and functions."
        ) from error


def _refuse_many_levels(term: str, frame: pd.DataFrame) -> None:
    count = 1
    for code in syntax.split(term, ":"):
        declared = re.fullmatch(r"C\((.*)\)", code)
        name = syntax.unquote(syntax.split(declared[1], ",")[0] if declared else code)
        if name in frame.columns and (declared or not pd.api.types.is_numeric_dtype(frame[name])):
            count *= frame[name].nunique()
    if count > MOST_LEVELS:
        raise ValueError(
            f"The term {term} has {count:,} levels, and each would take a column of the design; "
            f"the limit is {MOST_LEVELS:,}. Make it numeric, merge its levels, or give it a random "
            "effect."
        )


def _for_patsy(frame: pd.DataFrame, codes: set[str]) -> dict[str, Any]:
    """The columns that the factors read, in types that patsy understands and sniffs quickly."""
    inside = {name for code in codes if code not in frame.columns for name in syntax.names_in(code)}
    data = {}
    for name in (codes | inside) & set(frame.columns):
        column = frame[name]
        if pd.api.types.is_bool_dtype(column):
            column = column.astype(object if column.hasnans else bool)
        elif pd.api.types.is_numeric_dtype(column):
            column = column if isinstance(column.dtype, np.dtype) else column.astype(float)
        elif name not in inside:
            column = column.astype("category")
        data[name] = column
    return data
