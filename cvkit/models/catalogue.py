"""Finding what plugins offer by name: criteria, procedures and schemes."""

import difflib
from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import combinations
from typing import Any, NoReturn

from cvkit.common.errors import PluginError
from cvkit.contract.criteria import Criterion
from cvkit.contract.scheme import Scheme
from cvkit.models.registry import Plugin, how_to_install, implementing, load_errors, plugins


def adapted_criterion(given: Any) -> Criterion | None:
    """What the first plugin that knows another library's metric makes of it."""
    found = (each.adapt_criterion(given) for each in implementing("cvkit_adapt_criterion"))
    return next(filter(None, found), None)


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
    advice = how_to_install(name) or f"Use a function, or one of: {', '.join(known)}."
    raise ValueError(f"Unknown {noun} {name!r}.{close}{''.join(load_errors())} {advice}")


def _clash(one: str, other: str, noun: str, name: str) -> PluginError:
    return PluginError(
        f"The plugins {one!r} and {other!r} both offer the {noun} {name!r}. "
        "Import the one you want, and pass it in place of its name."
    )
