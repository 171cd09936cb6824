"""Formulas as lists of terms, without reference to any data."""

import ast
import keyword
import math
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

_MOST_TERMS = 2_500
_TOKENS = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|`[^`]*`|.""", re.DOTALL)


class Formula(NamedTuple):
    """A formula with its operators expanded.

    Attributes:
        response: The left-hand side, or an empty string.
        terms: Each fixed term, such as ``"a:b"``.
        intercept: Whether it has one.
        random: Terms such as ``"(1 | group)"``, as they were written.
    """

    response: str
    terms: tuple[str, ...]
    intercept: bool = True
    random: tuple[str, ...] = ()

    def __str__(self) -> str:
        constant = ["0"] if not self.intercept else [] if self.terms else ["1"]
        return f"{self.response} ~ {' + '.join([*constant, *self.terms, *self.random])}".strip()

    def with_terms(self, terms: Iterable[str]) -> "Formula":
        """The same formula with other fixed terms."""
        return self._replace(terms=tuple(terms))


def quote(column: str) -> str:
    """A column's name as a formula must spell it."""
    plain = column.isidentifier() and not keyword.iskeyword(column)
    return column if plain else f"Q({column!r})"


def unquote(code: str) -> str:
    """The column that ``Q("name")`` or a name in backticks spells; any other code as it is."""
    names = names_in(code)
    return names[0] if names and _normalised(as_python(code)) == f"Q({names[0]!r})" else code


def as_python(code: str) -> str:
    """Code with ``Q`` in place of formulaic's backticks."""
    tokens = _TOKENS.findall(code.strip())
    return "".join(f"Q({t[1:-1]!r})" if t[0] == "`" and len(t) > 1 else t for t in tokens)


def split(text: str, separators: str) -> list[str]:
    """Split at those characters, except inside brackets or quotes."""
    pieces, depth = [""], 0
    for token in _TOKENS.findall(text):
        depth += (token in "([{") - (token in ")]}")
        if depth == 0 and token in separators:
            pieces.append("")
        else:
            pieces[-1] += token
    return [piece.strip() for piece in pieces]


@lru_cache(maxsize=4096)
def factors_of(term: str) -> frozenset[str]:
    """The factors of a term, spelled so that equal terms compare equal."""
    # formulaic names a term without the backticks or braces that it was written in.
    codes = (code[1:-1] if code[:1] in "`{" else code for code in split(term, ":"))
    return frozenset(map(_normalised, codes))


@lru_cache(maxsize=4096)
def _normalised(code: str) -> str:
    try:
        return ast.unparse(ast.parse(code, mode="eval"))
    except SyntaxError:
        return code


@lru_cache(maxsize=4096)
def _is_single_term(piece: str) -> bool:
    return all(
        code[:1].isidentifier() and len(split(code, "-*/^%~")) == 1 for code in split(piece, ":")
    )


def _is_random(piece: str) -> bool:
    return piece.startswith("(") and piece.endswith(")") and len(split(piece[1:-1], "|")) > 1


@lru_cache(maxsize=1024)
def parse(formula: str) -> Formula:
    """Expand a formula in patsy's language, setting aside random-effect terms."""
    *left, right = split(formula, "~")
    response = left[0] if left else ""
    pieces, random = [], []
    for piece in split(right, "+"):
        first, *removed = split(piece, "-") if piece.startswith("(") else [piece]
        if _is_random(first):
            random.append(first)
            pieces += [f"-{each}" for each in removed]
        else:
            pieces.append(piece)
    fixed = [piece for piece in pieces if piece != "1"]
    if all(_is_single_term(piece) for piece in fixed):  # patsy's parser takes milliseconds
        unique = {factors_of(piece): piece for piece in fixed}
        return Formula(response, tuple(unique.values()), True, tuple(random))

    text = " + ".join(pieces).replace(" + -", " - ")
    if _most_terms(text) > _MOST_TERMS:
        raise ValueError(
            f"The formula {formula[:60]!r} expands to more than {_MOST_TERMS:,} terms, which is "
            "the limit. Use fewer variables, or interactions of lower order."
        )
    return Formula(response, *_expanded(text, formula), tuple(random))


def _expanded(text: str, formula: str) -> tuple[tuple[str, ...], bool]:
    """The terms, and whether there is an intercept: by patsy's grammar, or else formulaic's."""
    import patsy

    if "`" not in text and "{" not in "".join(piece[:1] for piece in split(text, "+*:")):
        with suppress(patsy.PatsyError):
            terms = patsy.ModelDesc.from_formula(text).rhs_termlist
            return tuple(term.name() for term in terms if term.factors), patsy.INTERCEPT in terms

    import formulaic

    def spelled(factor: Any) -> str:
        if factor.eval_method.value == "lookup":
            return factor.expr if factor.expr.isidentifier() else f"`{factor.expr}`"
        return factor.expr if _is_single_term(factor.expr) else f"{{{factor.expr}}}"

    try:
        names = [":".join(map(spelled, term.factors)) for term in formulaic.Formula(text)]
    except formulaic.errors.FormulaicError as error:
        cause = str(error).splitlines()[0]
        raise ValueError(f"The formula {formula!r} cannot be read: {cause}") from error
    return tuple(name for name in names if name != "{1}"), "{1}" in names


def _most_terms(text: str) -> int:
    """A bound on the number of terms, found without expanding them."""
    text = text.replace("**", "^")
    if len(pieces := split(text, "+-")) > 1:
        return sum(_most_terms(piece) for piece in pieces if piece)
    if len(pieces := split(text, "*/")) > 1:
        return math.prod(_most_terms(piece) + 1 for piece in pieces) - 1
    if len(pieces := split(text, ":")) > 1:
        return math.prod(map(_most_terms, pieces))
    base, *powers = split(text, "^")
    count = _most_terms(base[1:-1]) if base.startswith("(") and base.endswith(")") else 1
    order = int(powers[0]) if powers and powers[0].isdigit() else 1
    return sum(math.comb(count, size) for size in range(1, min(order, count) + 1))


@lru_cache(maxsize=4096)
def names_in(code: str) -> tuple[str, ...]:
    """The variables that a Python expression reads, those quoted by ``Q`` included."""
    try:
        nodes = list(ast.walk(ast.parse(as_python(code), mode="eval")))
    except SyntaxError:
        return (code.strip("` "),)
    quoted = [name for node in nodes if (name := quoted_name(node)) is not None]
    return tuple(dict.fromkeys([*quoted, *(n.id for n in nodes if isinstance(n, ast.Name))]))


def quoted_name(node: ast.AST) -> str | None:
    """The name in ``Q("name")``, if the node is that."""
    match node:
        case ast.Call(func=ast.Name(id="Q"), args=[ast.Constant(value=str(name))]):
            return name
    return None
