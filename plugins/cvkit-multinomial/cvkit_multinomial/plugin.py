"""The entry point. It imports statsmodels only once it meets a model of its own."""

from typing import Any

import pandas as pd

import cvkit


class MultinomialPlugin(cvkit.MatrixPlugin):
    @cvkit.hookimpl
    def cvkit_describe(self, model: Any, data: pd.DataFrame | None) -> cvkit.ModelInfo | None:
        if not type(model).__module__.startswith("statsmodels."):
            return None
        # By exact class: a subclass may have another likelihood.
        inner = type(getattr(model, "model", None))
        if not inner.__module__.startswith("statsmodels."):
            return None
        if inner.__name__ == "MNLogit":
            from cvkit_multinomial.fits import describe_multinomial

            return describe_multinomial(model, data)
        if inner.__name__ == "OrderedModel":
            from cvkit_multinomial.fits import describe_ordered

            return describe_ordered(model, data)
        return None


plugin = MultinomialPlugin()
