"""Finding plugins, and settling which one owns a model or a name."""

import difflib
import importlib
import inspect
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, partial
from itertools import combinations
from typing import Any, NamedTuple, NoReturn

import pandas as pd

from cvkit.common.errors import CVWarning, PluginError, UnsupportedModelError
from cvkit.common.notes import note
from cvkit.contract.criteria import Criterion
from cvkit.contract.description import ModelInfo
from cvkit.contract.response import Response
from cvkit.contract.scheme import Scheme
from cvkit.models.binding import Binding

_BUILT_IN = ("criteria", "functions", "procedures", "schemes", "selected", "statsmodels")
_SUPPORTED_ELSEWHERE = {
    "statsmodels.discrete.discrete_model.MNLogit": "cvkit-multinomial",
    "statsmodels.miscmodels.ordinal_model.OrderedModel": "cvkit-multinomial",
    "statsmodels.duration.hazard_regression.PHReg": "cvkit-survival",
    "lifelines.fitters.BaseFitter": "cvkit-survival",
    "sksurv.base.SurvivalAnalysisMixin": "cvkit-survival",
    "sklearn.base.BaseEstimator": "cvkit-sklearn",
    "c_index": "cvkit-survival",
    "two columns": "cvkit-survival",
    "lasso": "cvkit-elastic-net",
    "ridge": "cvkit-elastic-net",
    "best_subsets": "cvkit-best-subsets",
}


class Plugin(NamedTuple):
    """A plugin that was found. One that failed to load has an ``error`` and no ``binding``."""

    name: str
    distribution: str | None = None
    binding: Binding | None = None
    error: str | None = None
    criteria: Mapping[str, Any] = {}
    procedures: Mapping[str, Callable[..., Any]] = {}
    schemes: Mapping[str, Callable[[], Scheme]] = {}


_registered: dict[str, Plugin] = {}


def register(plugin: Any, name: str | None = None) -> Any:
    """Add a plugin that is not installed. It is returned, so this also decorates a class.

    Args:
        plugin: A module, an object or a class whose hooks are marked with `hookimpl`.
        name: For ``plugin=``; by default the module's or class's. A plugin that is registered
            under a name in use replaces the earlier one, as when a notebook cell is run again.
    """
    unregister(plugin)
    if name is None:
        name = str(getattr(plugin, "__name__", type(plugin).__name__))
        earlier = _registered.get(name)
        if earlier and earlier.binding and type(earlier.binding.plugin) is type(plugin):
            name = f"{name}-{id(plugin):x}"  # another object of one class is another plugin
    _registered[name] = _bind(plugin, name)
    return plugin


def unregister(plugin: Any) -> None:
    """Remove a plugin that `register` added, given it or its name."""
    for name, each in list(_registered.items()):
        bound = each.binding and each.binding.plugin
        if plugin is bound or plugin is type(bound) or (isinstance(plugin, str) and plugin == name):
            del _registered[name]


def _bind(plugin: Any, name: str, distribution: str | None = None) -> Plugin:
    binding = Binding(plugin() if inspect.isclass(plugin) else plugin, name)
    criteria = {
        key: Criterion(key, score=each) if callable(each) and "@" not in key else each
        for key, each in binding.catalogue("cvkit_criteria").items()
    }
    for key, criterion in criteria.items():
        if not (callable(criterion) if "@" in key else isinstance(criterion, Criterion)):
            raise PluginError(
                f"The plugin {name!r} offers {criterion!r} as the criterion {key!r}. "
                "Offer a cvkit.Criterion, a cvkit.casewise loss, or a function of (y, yhat)."
            )
    procedures = binding.catalogue("cvkit_selection_procedures")
    return Plugin(
        name, distribution, binding, None, criteria, procedures, binding.catalogue("cvkit_schemes")
    )


@cache
def _installed() -> tuple[Plugin, ...]:
    import importlib_metadata

    found: list[tuple[str, str, Callable[[], Any]]] = [
        (name, "cvkit-core", partial(_built_in, name)) for name in _BUILT_IN
    ]
    points = importlib_metadata.entry_points(group="cvkit")
    for point in sorted(points, key=lambda point: (point.name, point.value)):
        found.append((point.name, point.dist.name if point.dist else point.name, point.load))
    loaded: dict[str, Plugin] = {}
    for name, distribution, load in found:
        name = f"{distribution}:{name}" if name in loaded else name
        try:
            loaded[name] = _bind(load(), name, distribution)
        except Exception as error:
            loaded[name] = Plugin(name, distribution, error=f"{type(error).__name__}: {error}")
    return tuple(loaded.values())


def _built_in(name: str) -> Any:
    module = importlib.import_module(f"cvkit.builtin.{name}")
    return getattr(module, "plugin", module)


def plugins() -> tuple[Plugin, ...]:
    """Every plugin: built in, installed, then registered. The first call loads them."""
    return (*_installed(), *_registered.values())


@cache
def warn_of_broken_plugins() -> None:
    """Warn, once, of each plugin that failed to load."""
    for sentence in _load_errors():
        warnings.warn(sentence.strip(), CVWarning, stacklevel=4)


def _load_errors() -> list[str]:
    return [
        f" The plugin {each.name!r} from {each.distribution} failed to load ({each.error})."
        for each in plugins()
        if each.error
    ]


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


def _how_to_install(key: str) -> str | None:
    package = _SUPPORTED_ELSEWHERE.get(key)
    if package is None or any(each.distribution == package and each.binding for each in plugins()):
        return None
    return (
        f"It needs the plugin {package}. From a checkout of cvkit, "
        f"run: pip install ./plugins/{package}"
    )


def _unsupported(model: Any, plugin: str | None) -> UnsupportedModelError:
    lineage = (f"{cls.__module__}.{cls.__name__}" for cls in _subject_class(model).__mro__)
    advice = next(filter(None, map(_how_to_install, lineage)), None) or (
        "Pass a function of the training rows that returns a predictor, with data= and "
        "response=; or start a plugin for it with the command `cvkit new-plugin`."
    )
    who = "No plugin supports" if plugin is None else f"The plugin {plugin!r} does not support"
    return UnsupportedModelError(f"{who} {_title(model)}.{''.join(_load_errors())} {advice}")


def _implementing(hook: str) -> list[Binding]:
    bindings = [each.binding for each in plugins() if each.binding and hook in each.binding.hooks]
    return sorted(bindings, key=lambda binding: binding.tier(hook) or 0)


def adapted_criterion(given: Any) -> Criterion | None:
    """What the first plugin that knows another library's metric makes of it."""
    found = (each.adapt_criterion(given) for each in _implementing("cvkit_adapt_criterion"))
    return next(filter(None, found), None)


def worker_settings() -> list[Callable[[], Any]]:
    """What makes, in a worker, each plugin's context of global settings."""
    found = (each.worker_settings() for each in _implementing("cvkit_worker_settings"))
    return list(filter(None, found))


def read_response(response: Any, data: pd.DataFrame) -> Response | None:
    """What a plugin makes of ``response=``; None if that is one column's name."""
    if not isinstance(response, tuple | list) or (isinstance(response, tuple) and response in data):
        return None
    for each in _implementing("cvkit_read_response"):
        if (found := each.read_response(response, data)) is not None:
            return found
    advice = len(response) == 2 and _how_to_install("two columns")
    raise ValueError(
        f"No plugin reads response={response!r}, which names several columns. "
        f"{advice or 'Name the one column that is predicted.'}"
    )


def criterion(name: str) -> Criterion:
    """The criterion of that name, with the versions that plugins offer for each response."""
    stem, separator, value = name.partition("@")
    offers = []
    for plugin in plugins():
        for key, offer in plugin.criteria.items():
            if key.partition("@")[:2] == (stem, separator):
                made = offer(_parameter(name, value, key)) if separator else offer
                offers.append((_tier(plugin, "cvkit_criteria"), plugin.name, made))
    if not offers:
        return adapted_criterion(name) or _unknown(name, "criterion", lambda each: each.criteria)
    offers.sort(key=lambda offer: offer[0])
    for (tier, one, ours), (other_tier, other, theirs) in combinations(offers, 2):
        if tier == other_tier and set(ours.responses) & set(theirs.responses):
            raise _clash(one, other, "criterion", name)
    first, *versions = (made for *_, made in offers)
    if first.name == name and not versions:
        return first
    return replace(first, name=name, versions=(*first.versions, *versions))


def _parameter(name: str, text: str, key: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise ValueError(
            f"The criterion {name!r} needs a number after the @, as in {key.partition('@')[0]}@0.5."
        ) from None


def procedure(name: str) -> Callable[..., Any]:
    """What makes the selection step of that name."""
    return _look_up(name, "procedure", "cvkit_selection_procedures", lambda each: each.procedures)


def scheme(name: str) -> Scheme | None:
    """The scheme of that name, if there is one."""
    if any(name in each.schemes for each in plugins()):
        return _look_up(name, "scheme", "cvkit_schemes", lambda each: each.schemes)()
    return None


def _tier(plugin: Plugin, hook: str) -> int:
    return (plugin.binding and plugin.binding.tier(hook)) or 0


def _look_up(name: str, noun: str, hook: str, offers: Callable[[Plugin], Mapping[str, Any]]) -> Any:
    offering = [each for each in plugins() if name in offers(each)]
    if not offering:
        _unknown(name, noun, offers)
    highest = min(_tier(each, hook) for each in offering)
    first, *rivals = (each for each in offering if _tier(each, hook) == highest)
    if rivals:
        raise _clash(first.name, rivals[0].name, noun, name)
    return offers(first)[name]


def _unknown(name: str, noun: str, offers: Callable[[Plugin], Mapping[str, Any]]) -> NoReturn:
    known = sorted({key for each in plugins() for key in offers(each)})
    close = "".join(f" Did you mean {c!r}?" for c in difflib.get_close_matches(name, known, 1))
    advice = _how_to_install(name) or f"Use a function, or one of: {', '.join(known)}."
    raise ValueError(f"Unknown {noun} {name!r}.{close}{''.join(_load_errors())} {advice}")


def _clash(one: str, other: str, noun: str, name: str) -> PluginError:
    return PluginError(
        f"The plugins {one!r} and {other!r} both offer the {noun} {name!r}. "
        "Import the one you want, and pass it in place of its name."
    )
