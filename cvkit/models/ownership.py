"""Settling which plugin owns a model."""

from typing import Any

import pandas as pd

from cvkit.common.errors import PluginError, UnsupportedModelError
from cvkit.common.notes import note
from cvkit.contract.description import ModelInfo
from cvkit.models.binding import Binding
from cvkit.models.registry import how_to_install, load_errors, plugins


def claim(
    model: Any,
    data: pd.DataFrame | None = None,
    response: Any = None,
    reserved: tuple[str, ...] = (),
    plugin: str | None = None,
) -> tuple[Binding, ModelInfo]:
    """The one plugin that owns a model, and its description."""
    failures: dict[str, Exception] = {}
    tiers = [(binding.tier("cvkit_describe"), binding) for binding in _candidates(plugin)]
    for tier in range(3):
        claims = []
        for binding in [binding for own, binding in tiers if own == tier]:
            try:
                if (info := binding.describe(model, data, response, reserved)) is not None:
                    claims.append((binding, info))
            except Exception as error:  # another plugin may yet own the model
                failures[binding.name] = error
        if len(claims) > 1:
            names = sorted(binding.name for binding, _ in claims)
            raise PluginError(
                f"The plugins {' and '.join(map(repr, names))} each claim this {_title(model)}. "
                f"Choose one, as in plugin={names[0]!r}."
            )
        if claims:
            for name, failure in failures.items():
                note(f"The plugin {name!r} failed on seeing this model: {failure!r}.", warn=True)
            claims[0][0].check_promises(claims[0][1])
            return claims[0]
    if failures:  # an owner's refusal says more than a bystander's accident
        raise max(failures.values(), key=lambda error: isinstance(error, ValueError))
    raise _unsupported(model, plugin)


def _candidates(name: str | None) -> list[Binding]:
    found = [each for each in plugins() if name in (None, each.name, each.distribution)]
    if not found:
        names = ", ".join(each.name for each in plugins())
        raise ValueError(f"plugin={name!r} is not installed or registered. Use one of: {names}.")
    return [each.binding for each in found if each.binding]


def _subject_class(model: Any) -> type:
    """A statsmodels result is known by its model's class."""
    wrapped = type(model).__module__.startswith("statsmodels.")
    return type(getattr(model, "model", model) if wrapped else model)


def _title(model: Any) -> str:
    return _subject_class(model).__name__


def _unsupported(model: Any, plugin: str | None) -> UnsupportedModelError:
    lineage = (f"{cls.__module__}.{cls.__name__}" for cls in _subject_class(model).__mro__)
    advice = next(filter(None, map(how_to_install, lineage)), None) or (
        "Pass a function of the training rows that returns a predictor, with data= and "
        "response=; or start a plugin for it with the command `cvkit new-plugin`."
    )
    who = "No plugin supports" if plugin is None else f"The plugin {plugin!r} does not support"
    return UnsupportedModelError(f"{who} {_title(model)}.{''.join(load_errors())} {advice}")
