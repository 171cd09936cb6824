"""Finding and registering plugins."""

import importlib
import inspect
import warnings
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any, NamedTuple

import pandas as pd

from cvkit.common.errors import CVWarning, PluginError
from cvkit.contract.criteria import Criterion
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
    for sentence in load_errors():
        warnings.warn(sentence.strip(), CVWarning, stacklevel=4)


def load_errors() -> list[str]:
    """A sentence, with a space before it, for each plugin that failed to load."""
    return [
        f" The plugin {each.name!r} from {each.distribution} failed to load ({each.error})."
        for each in plugins()
        if each.error
    ]


def how_to_install(key: str) -> str | None:
    """Advice, if a plugin that is not installed supports this class or name."""
    package = _SUPPORTED_ELSEWHERE.get(key)
    if package is None or any(each.distribution == package and each.binding for each in plugins()):
        return None
    return (
        f"It needs the plugin {package}. From a checkout of cvkit, "
        f"run: pip install ./plugins/{package}"
    )


def implementing(hook: str) -> list[Binding]:
    """The plugins that implement a hook, in the order of their tiers."""
    bindings = [each.binding for each in plugins() if each.binding and hook in each.binding.hooks]
    return sorted(bindings, key=lambda binding: binding.tier(hook) or 0)


def worker_settings() -> list[Callable[[], Any]]:
    """What makes, in a worker, each plugin's context of global settings."""
    found = (each.worker_settings() for each in implementing("cvkit_worker_settings"))
    return list(filter(None, found))


def read_response(response: Any, data: pd.DataFrame) -> Response | None:
    """What a plugin makes of ``response=``; None if that is one column's name."""
    if not isinstance(response, tuple | list) or (isinstance(response, tuple) and response in data):
        return None
    for each in implementing("cvkit_read_response"):
        if (found := each.read_response(response, data)) is not None:
            return found
    advice = len(response) == 2 and how_to_install("two columns")
    raise ValueError(
        f"No plugin reads response={response!r}, which names several columns. "
        f"{advice or 'Name the one column that is predicted.'}"
    )
