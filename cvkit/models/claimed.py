"""A model with its owner, its description and its response."""

import inspect
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from cvkit.common.arrays import Array
from cvkit.common.errors import PluginError
from cvkit.common.frames import as_floats, by_position, snapshot
from cvkit.common.notes import counted, note
from cvkit.contract.description import Effects, ModelInfo
from cvkit.contract.kinds import LABEL, MEAN, PROBABILITY, SCORE, Kind, PredictionKind
from cvkit.contract.response import ClassResponse, NumericResponse, Response
from cvkit.models import ownership
from cvkit.models.binding import Binding

_CORE_RESPONSES = (NumericResponse, ClassResponse)  # a plugin's own may change once it is prepared
_MOST_CLASSES = 5_000  # each takes a column of probabilities


@dataclass(frozen=True, eq=False)
class ClaimedModel:
    """A model that a plugin has claimed. Through it, one plugin can use another's models.

    Attributes:
        binding: Calls the hooks of the plugin that owns the model.
        info: That plugin's description.
        template: What the hooks receive.
        response: The response of the rows used.
        name: What to call the model.
        given: The user's own object. It stays behind when this is pickled.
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
    ) -> "ClaimedModel":
        """Find a model's owner. Nothing is fitted until `prepared`."""
        return cls.described(model, *ownership.claim(model, data, response, reserved, plugin))

    @classmethod
    def described(cls, model: Any, binding: Binding, info: ModelInfo) -> "ClaimedModel":
        """From a description that its owner has already given."""
        if info.template is None:  # a template holds rows of its own
            info = replace(info, data=snapshot(info.data))
        if info.source is not None:
            info = replace(info, source=snapshot(info.source))
        template = model if info.template is None else info.template
        response = _response(binding.response(template, by_position(info.data)), info)
        return cls(binding, info, template, response, info.name or type(model).__name__, model)

    def prepared(self, clusters: Array | None = None) -> "ClaimedModel":
        """The model once its owner has done the work that only a run needs."""
        if dropped := len(self.source) - self.n:
            note(
                f"The fit and its cross-validation leave out {counted(dropped, 'row')} of the "
                "data, for missing values or by a subset."
            )
        if (prepare := self.info.prepare) is None:
            return self
        wants_clusters = "clusters" in parameters_of(prepare)
        info = prepare(clusters=clusters) if wants_clusters else prepare()
        if not isinstance(info, ModelInfo) or len(info.data) != self.n:
            raise PluginError(
                f"prepare of the plugin {self.binding.name!r} must return a cvkit.ModelInfo with "
                "the same rows as the description that holds it."
            )
        info = replace(info, prepare=None, source=self.info.source)
        template = self.template if info.template is None else info.template
        response = self.response
        if info.classes is not self.info.classes or type(response) not in _CORE_RESPONSES:
            response = _response(self.binding.response(template, self.data), info)
        return replace(self, info=info, template=template, response=response)

    def __getstate__(self) -> dict[str, Any]:
        info = replace(self.info, fit=None, standalone=None, prepare=None, on_rows=None)
        return self.__dict__ | {"given": None, "info": info}

    @property
    def n(self) -> int:
        """The number of rows used."""
        return len(self.info.data)

    @cached_property
    def data(self) -> pd.DataFrame:
        """The rows used, indexed by position."""
        return by_position(self.info.data)

    @property
    def source(self) -> pd.DataFrame:
        """The user's frame."""
        return self.info.data if self.info.source is None else self.info.source

    @cached_property
    def frame(self) -> pd.DataFrame:
        """The rows used, with the user's index and columns."""
        if self.info.rows is None:
            return self.source
        if self.source.columns.equals(self.info.data.columns):  # which spares a copy
            return self.info.data.set_axis(self.index)
        return self.source.take(self.info.rows)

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

    @cached_property
    def kinds(self) -> tuple[Kind, ...]:
        """The kinds of prediction on offer. Three or more classes have no mean."""
        if "classes" not in self.response.types:
            return self.info.kinds
        return tuple(kind for kind in self.info.kinds if kind != MEAN) or (PROBABILITY,)

    @property
    def predicts_probability(self) -> bool | None:
        """Whether its mean is a probability; None if that is not known."""
        declared = self.info.predicts_probability
        return True if declared is None and self.info.classes is not None else declared

    def source_of(self, kind: PredictionKind) -> PredictionKind | None:
        """The kind to ask the model for in order to get ``kind``, if any will do."""
        sources = self.response.sources(kind)
        return next((s for s in sources if s in self.kinds or s.name in self.kinds), None)

    @cached_property
    def swaps_classes(self) -> bool:
        """Whether the model takes the first of the response's two classes for the event."""
        ours, theirs = self.response.classes, self.info.classes
        return ours is not None and theirs is not None and ours[0] != next(iter(theirs))

    def oriented(self, kind: Kind, predicted: Array) -> Array:
        """The model's own predictions, with the response's second class as the event."""
        if not self.swaps_classes:
            return predicted
        if kind == PROBABILITY:
            return predicted[..., ::-1]
        return 1 - predicted if kind in (MEAN, SCORE, LABEL) else predicted

    def predict(
        self,
        fit: Any,
        frame: pd.DataFrame,
        kind: PredictionKind,
        effects: Effects = Effects(),
        edited: tuple[str, ...] = (),
    ) -> Array:
        """What `cvkit_predict` gives for a kind that is on offer, checked and `oriented`."""
        values = as_floats(self.binding.predict(fit, frame, kind, *effects, edited))
        classes = self.response.classes
        if kind.shape == "classes":
            shape: tuple[int, ...] = (len(frame), 2 if classes is None else len(classes))
        else:
            shape = (len(frame), *kind.shape)
        if kind == MEAN and classes is not None and values.shape == (len(frame), 2):
            values = values[:, 1]  # a model of two classes may always give both probabilities
        if values.shape not in (shape, (*shape, 1)):
            raise PluginError(
                f"cvkit_predict of the plugin {self.binding.name!r} returned shape {values.shape} "
                f"for kind {kind!r}, where {shape} is needed: one prediction for each row."
            )
        return self.oriented(kind, values.reshape(shape))


def parameters_of(function: Any) -> frozenset[str]:
    """The names of a function's parameters."""
    if inspect.isfunction(function) and not hasattr(function, "__wrapped__"):  # 20 times as fast
        code = function.__code__
        return frozenset(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])
    return frozenset(inspect.signature(function).parameters)


def _response(raw: Any, info: ModelInfo) -> Response:
    """From what `cvkit_response` returned."""
    shape = raw.values.shape[:1] if isinstance(raw, Response) else np.shape(raw)
    if shape != (len(info.data),):
        raise PluginError(
            f"cvkit_response returned shape {shape} for {len(info.data)} rows. "
            "It must return one value for each row."
        )
    if isinstance(raw, Response):
        return raw
    name = str(info.response or getattr(raw, "name", None) or "the response")
    if info.classes is not None:
        if len(info.classes) > _MOST_CLASSES:
            raise ValueError(
                f"The response {name!r} has {len(info.classes):,} classes, and the limit is "
                f"{_MOST_CLASSES:,}. If it holds numbers as text, convert it; or merge classes."
            )
        classes = _in_order(pd.Index(list(info.classes)), info.data.get(name))
        values = classes.get_indexer(np.asarray(raw, dtype=object)).astype(float)
        values[values < 0] = np.nan
    else:
        try:
            values = as_floats(raw).copy()
        except (TypeError, ValueError):
            raise ValueError(
                f"The response {name!r} is not numeric, and the model declares no classes. "
                "Code it as numbers."
            ) from None
    if not np.isfinite(values).all():
        raise ValueError(
            f"The response {name!r} is missing or infinite in "
            f"{(~np.isfinite(values)).sum()} rows, which cannot be scored. Drop those rows."
        )
    values.flags.writeable = False
    if info.classes is None:
        return NumericResponse(values, name)
    return ClassResponse(values, name, levels=classes)


def _in_order(classes: pd.Index, column: pd.Series | None) -> pd.Index:
    """Two classes in their column's categorical order, or else sorted; more as they are."""
    if len(classes) != 2:
        return classes
    ranks = classes
    if column is not None and isinstance(column.dtype, pd.CategoricalDtype):
        places = column.cat.categories.get_indexer(classes)
        ranks = places if places.min() >= 0 else classes
    try:
        return classes[::-1] if ranks[0] > ranks[1] else classes
    except TypeError:  # labels of mixed types have no order
        return classes
