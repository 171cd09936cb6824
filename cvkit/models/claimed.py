"""A model under study: its owner, its description and its response."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from cvkit.common.arrays import Array
from cvkit.common.frames import by_position, snapshot
from cvkit.common.notes import counted, note
from cvkit.contract.protocols import ModelInfo
from cvkit.contract.response import Response
from cvkit.models import registry
from cvkit.models.binding import Binding

_OF_THE_RESPONSE = ("classes", "kinds", "predicts_probability", "trials")


@dataclass(frozen=True, eq=False)
class Subject:
    """A claimed model.

    Attributes:
        template: What the hooks receive.
        given: The user's own object. It stays behind when the subject is pickled.
    """

    binding: Binding
    info: ModelInfo
    template: Any
    response: Response
    name: str
    given: Any = None

    @classmethod
    def of(
        cls,
        model: Any,
        data: pd.DataFrame | None = None,
        response: Any = None,
        reserved: tuple[str, ...] = (),
        plugin: str | None = None,
    ) -> "Subject":
        """Find a model's owner. Nothing is fitted until `prepared`."""
        binding, info = registry.claim(model, data, response, reserved, plugin)
        source = None if info.source is None else snapshot(info.source)
        template = model if info.template is None else info.template
        if info.template is None:  # a template has its own rows
            info = replace(info, data=snapshot(info.data))
        info = replace(info, source=source)
        observed = Response.of(binding.response(template, by_position(info.data)), info)
        return cls(binding, info, template, observed, info.name or type(model).__name__, model)

    def prepared(self) -> "Subject":
        """The subject once its owner has done the work that only a run needs."""
        if dropped := len(self.source) - self.n:
            note(
                f"The fit and its cross-validation leave out {counted(dropped, 'row')} of the "
                "data, for missing values or by a subset."
            )
        if self.info.prepare is None:
            return self
        info = replace(self.info.prepare(), prepare=None, source=self.info.source)
        template = self.template if info.template is None else info.template
        response = self.response
        if any(getattr(info, name) is not getattr(self.info, name) for name in _OF_THE_RESPONSE):
            response = Response.of(self.binding.response(template, self.data), info)
        return replace(self, info=info, template=template, response=response)

    def __getstate__(self) -> dict[str, Any]:
        info = replace(self.info, fit=None, standalone=None, prepare=None)
        return self.__dict__ | {"given": None, "info": info}

    @property
    def n(self) -> int:
        return len(self.info.data)

    @cached_property
    def data(self) -> pd.DataFrame:
        """The rows used, indexed by position."""
        return by_position(self.info.data)

    @property
    def source(self) -> pd.DataFrame:
        """The user's frame."""
        return self.info.data if self.info.source is None else self.info.source

    @property
    def positions(self) -> Array:
        """Where the rows used are in the user's frame."""
        return np.arange(self.n) if self.info.rows is None else self.info.rows

    @cached_property
    def index(self) -> pd.Index:
        """The user's labels for the rows used."""
        return self.source.index if self.info.rows is None else self.source.index[self.info.rows]

    @cached_property
    def levels(self) -> dict[str, tuple[Array, pd.Index]]:
        """For each declared factor, each row's level number, and the levels."""
        return {name: pd.factorize(self.data[name]) for name in self.info.factors}

    @cached_property
    def designs(self) -> dict[str | None, Any]:
        """The designs on all rows that selection has asked for, by formula."""
        return {}

    @property
    def fit(self) -> Any:
        """The user's fit to all rows, if it is at hand."""
        return self.given if self.info.fit is None else self.info.fit


def check_comparable(subjects: Mapping[Any, Subject], any_coding: bool = False) -> None:
    """Refuse models whose scores would not mean the same.

    With ``any_coding``, they may order or code their classes differently.
    """
    (first_name, first), *others = subjects.items()
    for name, other in others:
        pair = f"The models {first_name!r} and {name!r}"
        if not _same_rows(first, other):
            shared = len(first.index.intersection(other.index))
            raise ValueError(
                f"{pair} were fitted to different rows: {first.n:,} and {other.n:,}, with "
                f"{shared:,} in common{', in another order' * (shared == first.n == other.n)}. "
                "Fit every model to one frame, after dropping the rows that any of them lacks."
            )
        if not _same_response(first.response, other.response, any_coding):
            raise ValueError(
                f"{pair} have different responses, {first.response.name} and "
                f"{other.response.name}: their values or scales differ, so their scores cannot "
                "be compared. Give the models one response. To transform it, use "
                "cvkit.Transform(response=True), or a function that predicts on the first scale."
            )
    for (name, one), (other_name, other) in combinations(subjects.items(), 2):
        if not np.array_equal(one.info.frequencies, other.info.frequencies):  # type: ignore[arg-type]
            raise ValueError(
                f"The models {name!r} and {other_name!r} have different frequency weights, so "
                "they stand for different rows. Fit them with the same frequencies."
            )


def _same_rows(one: Subject, other: Subject) -> bool:
    if one.n != other.n:
        return False
    same_places = np.array_equal(one.positions, other.positions)
    if one.index.equals(other.index):
        return same_places or one.index.is_unique or len(one.source) != len(other.source)
    # A model fitted to bare arrays has no labels to go by.
    unlabelled = any(each.source.index.equals(pd.RangeIndex(each.n)) for each in (one, other))
    return unlabelled and _same_response(one.response, other.response, True)


def _same_response(one: Response, other: Response, any_coding: bool) -> bool:
    ours, theirs = one.values, other.values
    types = {one.type, other.type}
    if any_coding and ("classes" in types or types == {"binary"}):
        ours, theirs = pd.factorize(ours)[0], pd.factorize(theirs)[0]
    return np.array_equal(ours, theirs) or np.allclose(ours, theirs, rtol=1e-9, atol=0)
