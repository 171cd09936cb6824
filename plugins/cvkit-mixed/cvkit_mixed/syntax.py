"""Parsing the random-effect terms of a formula, such as ``(1 + x | school/class)``."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from cvkit import kit

_FORMS = "Write (1 | group), (1 + x | group), (x || group), (1 | a/b) or (1 | a:b)."


class Term(NamedTuple):
    """Correlated effects: the right-hand side that gives their columns, and the grouping."""

    columns: kit.Formula
    groups: tuple[str, ...]


def read_terms(formula: str) -> list[Term]:
    """The random-effect terms of a formula, with ``/`` and ``||`` expanded."""
    pieces = kit.split(kit.split(formula, "~")[-1], "+")
    for piece in pieces:
        if len(kit.split(piece, "|")) > 1:
            raise ValueError(f"The random-effect term in {formula!r} needs brackets. {_FORMS}")
    parsed = kit.parse(formula)
    for term in parsed.terms:
        if term.startswith("offset("):
            raise ValueError(
                f"The formula has {term}, but an offset is an argument: pass offset= or "
                "exposure=, as a column's name or as values."
            )
    if not parsed.random:
        raise ValueError(
            f"The formula {formula!r} has no random-effect term. {_FORMS} Join it to the other "
            "terms with +. For a model without one, use statsmodels' ols or glm."
        )
    return [term for text in parsed.random for term in _expanded(text)]


def _expanded(text: str) -> Iterator[Term]:
    left, *between, right = kit.split(text[1:-1], "|")
    if not left or not right or between not in ([], [""]):
        raise ValueError(f"The random-effect term {text} is malformed. {_FORMS}")
    whole = kit.parse(f"~ {left}")
    if whole.random or not (whole.intercept or whole.terms):
        raise ValueError(f"The random-effect term {text} has no usable columns. {_FORMS}")
    parts = [whole]
    if between:
        parts = [kit.Formula("", ())] * whole.intercept
        parts += [kit.Formula("", (term,), intercept=False) for term in whole.terms]
    groups: tuple[str, ...] = ()
    for level in kit.split(right, "/"):
        groups += tuple(_group_column(code, text) for code in kit.split(level, ":"))
        yield from (Term(part, groups) for part in parts)


def _group_column(code: str, text: str) -> str:
    code = re.sub(r"^C\((.*)\)$", r"\1", code).strip()
    names = kit.names_in(code)
    if not (
        code.isidentifier()
        or (len(names) > 0 and re.fullmatch(r"Q\([^()]*\)|Q\(('.*'|\".*\")\)", code))
    ):
        raise ValueError(
            f"The grouping {code!r} in {text} is not a column's name. Compute it as a column, "
            f"and give each factor its own term. {_FORMS}"
        )
    return names[0]
