"""One plugin, alone in a private pluggy manager, so that no other can answer for it."""

import difflib
import inspect
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any

import pandas as pd
import pluggy

from cvkit.common.arrays import Array
from cvkit.common.errors import PluginError
from cvkit.contract import hookspecs
from cvkit.contract.criteria import Criterion
from cvkit.contract.description import Estimates, ModelInfo, NewGroups
from cvkit.contract.design import Design
from cvkit.contract.kinds import Kind, PredictionKind
from cvkit.contract.response import Response
from cvkit.contract.solver import FoldSolver

HOOKS = tuple(name for name in vars(hookspecs) if name.startswith("cvkit_"))
_REQUIRED_OF_OWNERS = ("cvkit_response", "cvkit_refit", "cvkit_predict")


class Binding:
    """Typed calls to one plugin's hooks.

    Raises:
        PluginError: If a hook is misspelt, unmarked, or asks for an unknown argument.
    """

    def __init__(self, plugin: Any, name: str) -> None:
        self.plugin, self.name = plugin, name
        manager = pluggy.PluginManager("cvkit")
        manager.add_hookspecs(hookspecs)
        try:
            manager.register(plugin, name)
        except pluggy.PluginValidationError as error:
            raise PluginError(" ".join(str(error).split())) from error
        self._hook = manager.hook
        self._implementations = {
            caller.name: caller.get_hookimpls()[0]
            for caller in manager.get_hookcallers(plugin) or ()
        }
        self._check_names()

    def __reduce__(self) -> tuple[Any, ...]:
        return Binding, (self.plugin, self.name)

    def _check_names(self) -> None:
        for name in self._implementations.keys() - set(HOOKS):
            close = difflib.get_close_matches(name, HOOKS, n=1, cutoff=0)[0]
            raise PluginError(
                f"The plugin {self.name!r} implements {name}, which is not a hook. "
                f"Did you mean {close}?"
            )
        marked = {each.function for each in self._implementations.values()}
        for name in dir(self.plugin):
            function = getattr(self.plugin, name) if name.startswith("cvkit_") else None
            if inspect.isroutine(function) and function not in marked:
                raise PluginError(
                    f"The plugin {self.name!r} defines {name} but would never have it called. "
                    f"Mark it with @cvkit.hookimpl, and name it as one of {', '.join(HOOKS)}."
                )
        if not self._implementations:
            raise PluginError(
                f"The plugin {self.name!r} implements no hook. "
                "Mark its functions with @cvkit.hookimpl."
            )

    @property
    def hooks(self) -> tuple[str, ...]:
        """The hooks that it implements."""
        return tuple(name for name in HOOKS if name in self._implementations)

    def tier(self, hook: str) -> int | None:
        """0 for ``tryfirst``, 1 for plain, 2 for ``trylast``; None if it lacks the hook."""
        found = self._implementations.get(hook)
        return None if found is None else 1 - bool(found.tryfirst) + bool(found.trylast)

    def takes(self, hook: str, argument: str) -> bool:
        """Whether its implementation of a hook names an argument."""
        found = self._implementations[hook]
        return argument in found.argnames + found.kwargnames

    def describe(
        self, model: Any, data: pd.DataFrame | None, response: Any, reserved: tuple[str, ...]
    ) -> ModelInfo | None:
        return self._hook.cvkit_describe(
            model=model, data=data, response=response, reserved=reserved
        )

    def check_promises(self, info: ModelInfo) -> None:
        """Fail now if the plugin could not do what its description of a model implies."""
        if not (isinstance(info, ModelInfo) and isinstance(info.data, pd.DataFrame)):
            raise PluginError(
                f"cvkit_describe of the plugin {self.name!r} returned {type(info).__name__}. "
                "It must return cvkit.ModelInfo(data=a pandas frame), or None."
            )
        if missing := [hook for hook in _REQUIRED_OF_OWNERS if hook not in self._implementations]:
            raise PluginError(
                f"The plugin {self.name!r} claims a model but lacks {', '.join(missing)}. "
                f"A plugin that claims models implements {', '.join(_REQUIRED_OF_OWNERS)}."
            )
        promises = [
            (info.formula is not None, "declares a formula", "cvkit_refit", "formula"),
            ("cvkit_design" in self._implementations, "offers a design", "cvkit_refit", "columns"),
            (len(info.kinds) > 1, "declares several kinds", "cvkit_predict", "kind"),
            (bool(info.groups), "declares groups", "cvkit_predict", "random_effects"),
        ]
        for made, promise, hook, argument in promises:
            if made and not self.takes(hook, argument):
                raise PluginError(
                    f"The plugin {self.name!r} {promise}, but its {hook} ignores the argument "
                    f"{argument!r}. Add that argument, and use it."
                )

    def response(self, model: Any, data: pd.DataFrame) -> Any:
        return self._required("cvkit_response", model=model, data=data)

    def refit(
        self,
        model: Any,
        data: pd.DataFrame,
        formula: str | None,
        columns: tuple[str, ...] | None = None,
        edited: tuple[str, ...] = (),
        clusters: Array | None = None,
        copies: Array | None = None,
        coefficients: Array | None = None,
    ) -> Any:
        return self._required(
            "cvkit_refit",
            model=model,
            data=data,
            formula=formula,
            columns=columns,
            edited=edited,
            clusters=clusters,
            copies=copies,
            coefficients=coefficients,
        )

    def predict(
        self,
        model: Any,
        data: pd.DataFrame,
        kind: Kind,
        random_effects: bool = True,
        new_groups: NewGroups = "average",
        edited: tuple[str, ...] = (),
    ) -> Any:
        return self._required(
            "cvkit_predict",
            model=model,
            data=data,
            kind=PredictionKind.of(kind),
            random_effects=random_effects,
            new_groups=new_groups,
            edited=edited,
        )

    def estimates(self, model: Any) -> Estimates | None:
        return self._hook.cvkit_estimates(model=model)

    def design(
        self, model: Any, data: pd.DataFrame, formula: str | None, edited: tuple[str, ...]
    ) -> Design | None:
        return self._hook.cvkit_design(model=model, data=data, formula=formula, edited=edited)

    def fold_solver(
        self,
        model: Any,
        data: pd.DataFrame,
        approximate: bool,
        random_effects: bool,
        new_groups: NewGroups,
        clusters: Array | None,
    ) -> FoldSolver | None:
        return self._hook.cvkit_fold_solver(
            model=model,
            data=data,
            approximate=approximate,
            random_effects=random_effects,
            new_groups=new_groups,
            clusters=clusters,
        )

    def read_response(self, response: Any, data: pd.DataFrame) -> Response | None:
        return self._hook.cvkit_read_response(response=response, data=data)

    def adapt_criterion(self, criterion: Any) -> Criterion | None:
        return self._hook.cvkit_adapt_criterion(criterion=criterion)

    def worker_settings(self) -> Callable[[], AbstractContextManager[Any]] | None:
        return self._hook.cvkit_worker_settings()

    def catalogue(self, hook: str) -> Mapping[str, Any]:
        """What it offers through a hook that returns things by name."""
        return {name: item for found in getattr(self._hook, hook)() for name, item in found.items()}

    def _required(self, hook: str, **arguments: Any) -> Any:
        answer = getattr(self._hook, hook)(**arguments)
        if answer is None:
            raise PluginError(
                f"{hook} of the plugin {self.name!r} returned None for a model that the plugin "
                "claims. It must return a value."
            )
        return answer
