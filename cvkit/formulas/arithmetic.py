"""Factors such as ``np.log(x)`` and ``I(x ** 2)``, whose analysis can be done once for all fits."""

import ast
from collections.abc import Mapping
from functools import lru_cache, reduce
from typing import Any

import numpy as np
import pandas as pd

from cvkit.common.frames import Sample
from cvkit.formulas.expressions import Expression
from cvkit.formulas.variables import Column, State

_OPERATORS = (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.Pow, ast.USub)


class Arithmetic(Column):
    """Operators and numpy functions on columns. numpy does them ten times faster than pandas."""

    def __init__(self, compiled: Any, columns: tuple[str, ...], names: dict[str, Any]) -> None:
        self._compiled, self.columns, self._names = compiled, columns, names
        self.meaning = compiled, *map(id, names.values())

    def evaluate(self, frame: pd.DataFrame, state: State, new: bool = False) -> Any:
        columns = {name: frame[name] for name in self.columns}
        for name, column in columns.items():
            if isinstance(column.dtype, np.dtype) and column.dtype.kind in "fiu":
                columns[name] = column.to_numpy()
        with np.errstate(all="ignore"):  # as pandas has it
            return eval(self._compiled, self._names | columns)


def variable(code: str, sample: Sample, namespace: Mapping[str, Any]) -> Column:
    """The simplest kind of factor that can evaluate some code."""
    columns = sample.source.columns
    if (analysis := _analyse(code)) is not None:
        compiled, variables, callees = analysis
        roots = {path[0] for path in callees}
        known = all(root in namespace and root not in columns for root in roots)
        if known and variables and all(name in columns for name in variables):
            names = {root: namespace[root] for root in roots}
            if all(_is_elementwise(path, names) for path in callees):
                return Arithmetic(compiled, variables, names)
    return Expression(code, sample, namespace)


def _is_elementwise(path: tuple[str, ...], names: Mapping[str, Any]) -> bool:
    function = reduce(lambda owner, name: getattr(owner, name, None), path[1:], names[path[0]])
    if path == ("I",):
        return getattr(function, "__module__", "").startswith(("patsy", "formulaic"))
    return isinstance(function, np.ufunc) and function.signature is None


@lru_cache(maxsize=4096)
def _analyse(code: str) -> tuple[Any, tuple[str, ...], frozenset[tuple[str, ...]]] | None:
    """The compiled code, its variables and the dotted names that it calls; None if it does more."""
    variables, callees = dict[str, None](), set()

    def is_plain(node: ast.AST) -> bool:
        match node:
            case ast.Name(id=name):
                variables[name] = None
                return True
            case ast.Constant() | ast.operator() | ast.unaryop():
                return isinstance(node, (ast.Constant, *_OPERATORS))
            case ast.BinOp() | ast.UnaryOp():
                return all(map(is_plain, ast.iter_child_nodes(node)))
            case ast.Call(func=callee, args=arguments, keywords=[]):
                callees.add(tuple(ast.unparse(callee).split(".")))
                return all(map(is_plain, arguments))
        return False

    try:
        plain = is_plain(ast.parse(code.strip(), mode="eval").body)
    except SyntaxError:
        return None
    return (
        (compile(code.strip(), "<formula>", "eval"), (*variables,), frozenset(callees))
        if plain
        else None
    )
