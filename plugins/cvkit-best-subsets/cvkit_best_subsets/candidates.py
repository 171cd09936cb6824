"""What a search may choose among: single columns, or whole terms with their margins."""

import difflib
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

import cvkit
from cvkit.kit import Array, factors_of, listing


class Candidates(NamedTuple):
    """A design's columns or terms, without the intercept. Each comes after those it needs.

    Attributes:
        names: The name of each candidate.
        columns: Its columns in the design.
        needs: The earlier candidates without which it may not enter.
        kept: The candidates that are in every model.
    """

    names: Sequence[str]
    columns: Sequence[Sequence[int]]
    needs: Sequence[Sequence[int]]
    kept: frozenset[int]


def by_column(design: cvkit.Design, keep: Sequence[str]) -> Candidates:
    """Each column on its own. Keeping a term keeps all its columns."""
    intercept, names = design.intercept, list(design.names)
    columns = [column for column in range(len(names)) if column != intercept]
    kept: set[int] = set()
    for name in keep:
        kept.update([names.index(name)] if name in names else _term(name, design, names).columns)
    return Candidates(
        [names[column] for column in columns],
        [(column,) for column in columns],
        [()] * len(columns),
        frozenset(place for place, column in enumerate(columns) if column in kept),
    )


def by_term(design: cvkit.Design, keep: Sequence[str]) -> Candidates:
    """Each term, needing every term whose factors it contains. Keeping one keeps those too."""
    terms = sorted((term for term in design.terms if term.factors), key=lambda t: len(t.factors))
    factors = [term.factors for term in terms]
    sizes = [len(own) for own in factors]
    kept = [_term(name, design).factors for name in keep]
    return Candidates(
        [term.name for term in terms],
        [term.columns for term in terms],
        [[i for i in range(sizes.index(len(own))) if factors[i] < own] for own in factors],
        frozenset(i for whole in kept for i, own in enumerate(factors) if own <= whole),
    )


def self_contained(training: cvkit.Training, design: cvkit.Design) -> cvkit.Design:
    """The design with each term coded as it would be alone, so that terms may overlap.

    In ``0 + a + b``, b lacks a level that it regains when a goes. Any set of terms spans what
    their stand-alone codings span together.
    """
    parts: list[Array] = []
    names: list[str] = []
    terms = []
    for term in design.terms:
        alone = training.with_terms([term.name]).design() if term.factors else design
        assert alone is not None
        own = next(each.columns for each in alone.terms if each.factors == term.factors)
        terms.append(term._replace(columns=tuple(range(len(names), len(names) + len(own)))))
        parts.append(alone.matrix[:, own])
        names += [alone.names[column] for column in own]
    return replace(design, matrix=np.hstack(parts), names=names, terms=terms)


def _term(name: str, design: cvkit.Design, columns: Sequence[str] = ()) -> cvkit.Term:
    factors = factors_of(name)
    for term in design.terms:
        if term.name == name or term.factors == factors:
            return term
    known = list(dict.fromkeys([*(term.name for term in design.terms), *columns]))
    close = difflib.get_close_matches(name, known, n=1)
    advice = f"Did you mean {close[0]!r}?" if close else f"Choose from {listing(known, 12)}."
    noun = "column or term" if columns else "term"
    raise ValueError(f"keep names {name!r}, which is not a {noun} of the model. {advice}")
