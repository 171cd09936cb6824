"""One factor of a formula, made safe to evaluate on any subset of rows.

Its parts are of three sorts. Row-wise parts are evaluated on whichever rows are asked for.
Parts that learn from data (``bs``, ``standardize``) are learned from training rows and then
applied. Parts that read other rows (``x.mean()``, ``shift``) are evaluated once and stored.
"""

import ast
import builtins
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from cvkit.common.arrays import Array
from cvkit.common.frames import Sample, as_floats
from cvkit.common.notes import collecting
from cvkit.formulas import transforms
from cvkit.formulas.syntax import as_python, quoted_name
from cvkit.formulas.variables import Column, State, unwrapped


class Expression(Column):
    """A factor that is Python code.

    Raises:
        NameError: If the code uses a name that is neither a column nor in ``namespace``.
    """

    def __init__(self, code: str, sample: Sample, namespace: Mapping[str, Any]) -> None:
        self._code = code
        self._aliases: dict[str, Any] = {}  # name in the code -> column
        self._constants: dict[str, Any] = {}
        self._stored: dict[str, Any] = {}  # one value per row of the sample
        self._originals: dict[str, Any] = {}  # how to compute a stored part on new rows
        self._learners: dict[str, transforms.Learner] = {}
        self._outside: dict[str, Any] = {}  # arrays from outside the frame, on all its rows

        tree = ast.parse(as_python(code), mode="eval").body
        match tree:
            case ast.Call(func=ast.Name(id="C"), args=[inner, *_]):
                tree = inner  # the fit has already settled the levels and contrasts
            case ast.Call(func=ast.Name(id="C"), keywords=named):
                tree = next(each.value for each in named if each.arg == "data")
        tree = self._resolve(tree, sample, namespace)
        self._constants = {k: v for k, v in self._constants.items() if not transforms.learns(v)}
        self.columns = tuple(self._aliases.values())
        self._stored = {name: _take(value, sample.rows) for name, value in self._outside.items()}
        if self._learners:
            tree = self._settle_inputs(tree, sample)
        settled = self._settle(tree, sample)
        self._compiled, self._is_polynomial = _compile(settled), self._polynomial(settled, True)
        self.learns = bool(self._learners)
        self._outermost: str = getattr(getattr(tree, "func", None), "id", "")

    def learn(self, frame: pd.DataFrame, rows: Array | None = None) -> State:
        state = self._untrained()
        if state:
            # No one reads the outermost call's values, so it need only learn.
            outermost = {self._outermost: getattr(state.get(self._outermost), "learn", None)}
            learners = state | {name: learn for name, learn in outermost.items() if learn}
            eval(self._compiled, self._scope(frame, rows) | learners)
        return state

    def learn_from_source(self, sample: Sample) -> State:
        return self.learn(sample.data) if sample.rows is None else self._on_source(sample)[1]

    def evaluate(self, frame: pd.DataFrame, state: State, new: bool = False) -> Any:
        if not new:
            return eval(self._compiled, self._scope(frame) | state)
        if self._outside:
            raise ValueError(
                f"{self._code} reads {', '.join(self._outside)} from outside the data, so it "
                "cannot be evaluated on new rows. Make it a column of the data, and fit again."
            )
        return self._from_scratch(self._compiled, frame, state)

    def knots(self, frame: pd.DataFrame, state: State) -> list[transforms.Knots] | None:
        if not self._is_polynomial:
            return None
        if self._outermost not in state:
            return []
        learner, trained = self._learners[self._outermost], state[self._outermost]
        spy = {self._outermost: lambda x, *_, **__: learner.knots(trained, unwrapped(x))}
        return eval(self._compiled, self._scope(frame) | spy)

    def _polynomial(self, node: ast.AST, outermost: bool = False) -> bool:
        """Whether it is one learner, or a polynomial in learners that only shift and scale."""

        def names(*nodes: ast.AST) -> set[str]:
            return {n.id for each in nodes for n in ast.walk(each) if isinstance(n, ast.Name)}

        if names(node).isdisjoint(self._learners):
            return True
        match node:
            case ast.Call(func=ast.Name(id=name), args=[x, *rest]) if name in self._learners:
                fixed_options = names(*rest, *node.keywords) <= self._constants.keys()
                plain = fixed_options and names(x).isdisjoint(self._learners)
                return plain and (outermost or self._learners[name].shifts)
            case ast.Call(func=ast.Name(id="I"), args=[inner]):
                return self._polynomial(inner)
            case ast.BinOp(left, ast.Pow(), ast.Constant(value=int())):
                return self._polynomial(left)
            case ast.BinOp(left, ast.Add() | ast.Sub() | ast.Mult(), right):
                return self._polynomial(left) and self._polynomial(right)
        return False

    def _untrained(self) -> State:
        return {name: call.untrained() for name, call in self._learners.items()}

    def _scope(self, frame: pd.DataFrame, rows: Array | None = None) -> dict[str, Any]:
        scope = {name: _take(frame[column], rows) for name, column in self._aliases.items()}
        if self._stored:
            positions = _take(frame.index.to_numpy(), rows)
            scope |= {name: _take(value, positions) for name, value in self._stored.items()}
        return self._constants | scope

    def _from_scratch(self, compiled: Any, frame: pd.DataFrame, state: State) -> Any:
        scope = self._constants | self._outside | state
        scope |= {name: frame[column] for name, column in self._aliases.items()}
        for name, original in self._originals.items():
            scope[name] = eval(original, scope | self._spent(name))
        return eval(compiled, scope)

    def _spent(self, name: str) -> State:
        """Fresh learners for a stored part, which learns from whatever rows it is given."""
        calls = self._constants.get(f"{name}_learners", {})
        return {learner: call.untrained() for learner, call in calls.items()}

    def _on_source(self, sample: Sample, compiled: Any = None) -> tuple[Any, State]:
        state = self._untrained()
        return self._from_scratch(compiled or self._compiled, sample.source, state), state

    def _resolve(self, tree: ast.expr, sample: Sample, namespace: Mapping[str, Any]) -> ast.expr:
        """Sort the names into columns, outside arrays, constants and functions that learn."""
        bound = {n.arg for n in ast.walk(tree) if isinstance(n, ast.arg)} | {
            n.id for n in ast.walk(tree) if isinstance(n, ast.Name) and type(n.ctx) is ast.Store
        }

        def visit(node: Any) -> Any:
            name = node.id if isinstance(node, ast.Name) else quoted_name(node)
            if name is not None and name not in bound:
                return ast.Name(self._adopt(name, sample, namespace), ast.Load())
            text = ast.unparse(node) if isinstance(node, ast.Call) else ""
            _replace_children(node, visit)
            if isinstance(node, ast.Call) and transforms.learns(callee := self._callee(node.func)):
                if not node.args:  # its input is named, as in cr(x=age, df=4)
                    [named] = [each for each in node.keywords if each.arg in ("x", "data")]
                    node.keywords.remove(named)
                    node.args = [named.value]
                node.func = ast.Name(f"_learner{len(self._learners)}", ast.Load())
                self._learners[node.func.id] = transforms.Learner(callee, text)
            return node

        return visit(tree)

    def _adopt(self, name: str, sample: Sample, namespace: Mapping[str, Any]) -> str:
        alias = name if name.isidentifier() else f"_quoted_{name.encode().hex()}"
        if name in sample.source.columns:
            self._aliases[alias] = name
        elif name in namespace:
            value = namespace[name]
            per_row = _has_rows(value, len(sample.source))
            (self._outside if per_row else self._constants)[alias] = value
        elif not hasattr(builtins, name):
            raise NameError(f"{self._code} uses {name!r}, which is not in scope", name=name)
        return alias

    def _callee(self, node: ast.expr) -> Any:
        """The function that a name or a dotted name stands for, if it is a constant."""
        if isinstance(node, ast.Attribute):
            return getattr(self._callee(node.value), node.attr, None)
        return self._constants.get(node.id) if isinstance(node, ast.Name) else None

    def _is_row_wise(self, node: ast.AST) -> bool:
        """Whether the syntax alone proves that each value depends on its own row only."""
        match node:
            case ast.Name() | ast.Constant():
                return True
            case ast.BinOp(op=ast.MatMult()):
                return False
            case ast.BinOp() | ast.UnaryOp() | ast.Compare():
                parts = [n for n in ast.iter_child_nodes(node) if isinstance(n, ast.expr)]
                return all(map(self._is_row_wise, parts))
            case ast.Call(func=ast.Name(id=name), args=[first, *_]) if name in self._learners:
                return self._is_row_wise(first)  # its options matter only while it learns
            case ast.Call(func=callee, args=arguments, keywords=[]):
                function = self._callee(callee)
                known = isinstance(function, np.ufunc) and function.signature is None
                known |= isinstance(callee, ast.Name) and callee.id == "I"
                return known and all(map(self._is_row_wise, arguments))
        return False

    def _settle_inputs(self, node: Any, sample: Sample) -> Any:
        """Settle what each learner is fed, so that it can be relearned whatever that is."""
        _replace_children(node, lambda child: self._settle_inputs(child, sample))
        match node:
            case ast.Call(func=ast.Name(id=name), args=[first, *_]) if name in self._learners:
                if not any(getattr(n, "id", None) in self._learners for n in ast.walk(first)):
                    node.args[0] = self._settle(first, sample)
        return node

    def _settle(self, node: ast.expr, sample: Sample) -> ast.expr:
        """The node itself if it is row-wise; otherwise a name for its stored values."""
        if self._is_row_wise(node):
            return node
        compiled = _compile(node)
        with collecting():
            values, state = self._on_source(sample, compiled)
            values = _take(values, sample.rows)
            if all(
                self._agrees(compiled, state, sample.data, rows, values)
                for rows in self._telling_rows(sample.data)
            ):
                return node
        name = f"_stored{len(self._originals)}"
        inside = {n.id for n in ast.walk(node) if isinstance(n, ast.Name)} & set(self._learners)
        self._constants[f"{name}_learners"] = {key: self._learners.pop(key) for key in inside}
        self._stored[name], self._originals[name] = values, compiled
        self.reads_other_rows = True
        return ast.Name(name, ast.Load())

    def _telling_rows(self, data: pd.DataFrame) -> list[Array]:
        """Rows on which dependence on other rows would show: extremes, gaps, and a half."""
        singles = {0, len(data) // 2, len(data) - 1}
        for column in self.columns:
            singles.add(int(data[column].isna().to_numpy().argmax()))
            if pd.api.types.is_numeric_dtype(data[column]):
                numbers = as_floats(data[column])
                singles |= {int(np.nanargmin(numbers)), int(np.nanargmax(numbers))}
        half = np.arange(len(data) - 1, -1, -max(2, len(data) // 500))
        return [half, *(np.array([row]) for row in sorted(singles))]

    def _agrees(
        self, compiled: Any, state: State, data: pd.DataFrame, rows: Array, values: Any
    ) -> bool:
        try:
            got = _plain(eval(compiled, self._scope(data, rows) | state))
            want = _plain(_take(values, rows))
            if want.dtype.kind == "f":
                return got.shape == want.shape and np.allclose(got, want, rtol=1e-12, atol=0)
            return np.array_equal(got, want)
        except Exception:  # user code that fails on a few rows cannot be trusted on a fold
            return False


def _compile(node: ast.expr) -> Any:
    return compile(ast.fix_missing_locations(ast.Expression(node)), "<formula>", "eval")


def _replace_children(node: ast.AST, visit: Callable[[Any], Any]) -> None:
    for field, value in ast.iter_fields(node):
        if isinstance(value, ast.AST):
            setattr(node, field, visit(value))
        elif isinstance(value, list):
            value[:] = [visit(item) if isinstance(item, ast.AST) else item for item in value]


def _has_rows(value: Any, n: int) -> bool:
    tabular = isinstance(value, np.ndarray | pd.Series | pd.DataFrame | pd.Categorical | list)
    return tabular and np.shape(value)[:1] == (n,)


def _plain(values: Any) -> Array:
    return np.asarray(unwrapped(values))


def _take(values: Any, rows: Array | None) -> Any:
    if rows is None:
        return values
    values = unwrapped(values)
    return np.asarray(values)[rows] if isinstance(values, list) else values.take(rows, axis=0)
