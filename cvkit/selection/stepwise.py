"""Stepwise selection of whole terms."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from numbers import Real
from typing import Literal, NamedTuple

import numpy as np

from cvkit.common.arrays import Array
from cvkit.common.notes import collecting, listing
from cvkit.formulas import syntax
from cvkit.selection.training import Training

_MOST_TERMS = 2_500
_TIE = 1e-7  # scores this close are equal, whichever route computed them


@dataclass(frozen=True, repr=False)
class Stepwise:
    """Drop or add one whole term at a time while that lowers a penalised deviance.

    A term is never in the model without the terms marginal to it, such as ``a`` for ``a:b``.

    Args:
        penalty: For each estimable coefficient: ``"aic"`` is 2, and ``"bic"`` is the log of the
            number of training rows.
        direction: ``"backward"`` and ``"both"`` start from the model. So does ``"forward"`` if
            there is a ``scope``; otherwise it starts from ``keep`` and adds the model's terms.
        keep: Terms that always stay.
        scope: More terms that may be added: a formula's right-hand side, or a list.
    """

    penalty: Literal["aic", "bic"] | float = "aic"
    direction: Literal["backward", "forward", "both"] = "backward"
    keep: str | Iterable[str] = ()
    scope: str | Iterable[str] | None = None

    def __post_init__(self) -> None:
        numeric = isinstance(self.penalty, Real) and 0 <= self.penalty < np.inf
        if not numeric and self.penalty not in ("aic", "bic"):
            raise ValueError(
                f"penalty={self.penalty!r} is not a penalty. Use 'aic', 'bic', or a number that "
                "is not negative."
            )
        if self.direction not in ("backward", "forward", "both"):
            raise ValueError(
                f"direction={self.direction!r} is not a direction. "
                "Use 'backward', 'forward' or 'both'."
            )
        if self.scope is not None and self.direction == "backward":
            raise ValueError(
                f"scope={self.scope!r} lists terms to add, but a backward search adds none. "
                "Use direction='both' or 'forward'."
            )
        object.__setattr__(self, "keep", _terms_of(self.keep))
        object.__setattr__(self, "scope", None if self.scope is None else _terms_of(self.scope))

    def __repr__(self) -> str:
        more = "".join(
            f", {n}={list(v)}" for n, v in [("keep", self.keep), ("scope", self.scope)] if v
        )
        return f"Stepwise({self.penalty!r}, {self.direction!r}{more})"

    def __call__(self, training: Training) -> Training:
        from cvkit.selection.searches import search_for

        space = _space(training.terms, tuple(self.keep), tuple(self.scope or ()))
        start = space.kept if self.direction == "forward" and self.scope is None else space.given
        named = {"aic": 2.0, "bic": np.log(training.frequencies.sum())}
        penalty = named[self.penalty] if isinstance(self.penalty, str) else self.penalty
        with collecting():  # what befalls a model that is not chosen does not matter
            search = search_for(training, space.terms, space.is_hierarchical(start))
            inside = start.copy()
            deviance, rank = search.begin(inside)
            while len(moves := self._moves(space, inside)):
                deviances, ranks = search.neighbours(inside, moves, penalty)
                best = _choose(deviances - deviance, ranks - rank, inside[moves], penalty)
                if best is None:
                    break
                inside[moves[best]] ^= True
                search.move(moves[best])
                deviance, rank = deviances[best], ranks[best]
        chosen = [term for term, taken in zip(space.terms, inside, strict=True) if taken]
        return training.with_terms(chosen).among(space.terms)

    def _moves(self, space: "_Space", inside: Array) -> Array:
        """The terms that may go or come."""
        allowed = np.zeros(len(inside), dtype=bool)
        if self.direction != "forward":
            allowed |= inside & ~space.kept & ~(space.marginal @ inside)
        if self.direction != "backward":
            allowed |= ~inside & ~(~inside @ space.marginal)
        return allowed.nonzero()[0]


def _choose(rises: Array, gains: Array, dropping: Array, penalty: float) -> int | None:
    """The move to make, from each one's change in deviance and in rank."""
    if not gains.all():
        idle = (dropping & (gains == 0)).nonzero()[0]
        if len(idle):  # a term that adds no rank goes first, the last one first
            return int(idle[-1])
    changes = np.where((gains == 0) | np.isnan(rises), np.inf, rises + penalty * gains)
    lowest = changes.min()
    return int((changes <= lowest + _TIE).argmax()) if lowest < -_TIE else None


def _terms_of(given: str | Iterable[str]) -> tuple[str, ...]:
    pieces = [given] if isinstance(given, str) else list(given)
    return tuple(
        term for piece in pieces for term in syntax.parse(piece).terms if term != "Intercept"
    )


class _Space(NamedTuple):
    """The terms in play. ``marginal[i, j]`` says that term ``j`` contains term ``i``."""

    terms: tuple[str, ...]
    given: Array
    kept: Array
    marginal: Array

    def is_hierarchical(self, inside: Array) -> bool:
        return not (~inside & (self.marginal @ inside)).any()


@lru_cache(maxsize=64)
def _space(given: Sequence[str], keep: Sequence[str], scope: Sequence[str]) -> _Space:
    by_factors: dict[frozenset[str], str] = {}
    for term in (*given, *scope):
        by_factors.setdefault(syntax.factors_of(term), term)
    sets, terms = list(by_factors), tuple(by_factors.values())
    for term in keep:
        if syntax.factors_of(term) not in by_factors:
            raise ValueError(
                f"keep names {term!r}, which is not a term of the model. "
                f"Its terms are {listing(terms, 12)}."
            )
    if len(sets) > _MOST_TERMS:
        raise ValueError(
            f"Stepwise has {len(sets):,} terms in its model and scope, and the limit is "
            f"{_MOST_TERMS:,}. Give a smaller scope, or use select='lasso'."
        )
    marginal = np.zeros((len(sets), len(sets)), dtype=bool)
    for row, smaller in zip(marginal, sets, strict=True):
        row[:] = [smaller < larger for larger in sets]
    kept = np.array([each in map(syntax.factors_of, keep) for each in sets], dtype=bool)
    kept |= marginal @ kept
    return _Space(terms, (np.arange(len(sets)) < len(given)) | kept, kept, marginal)
