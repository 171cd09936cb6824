"""The hooks: this package's own fits, and statsmodels' MixedLM."""

from typing import Any

import pandas as pd

from cvkit import MatrixPlugin, ModelInfo, hookimpl


def _class_of(thing: Any) -> str:
    return f"{type(thing).__module__}.{type(thing).__name__}"


class MixedPlugin(MatrixPlugin):
    @hookimpl
    def cvkit_describe(self, model: Any, data: pd.DataFrame | None) -> ModelInfo | None:
        if _class_of(model) == "cvkit_mixed.results.MixedResults":
            return model.template.info(data)
        if _class_of(model) == "statsmodels.regression.mixed_linear_model.MixedLMResultsWrapper":
            from cvkit_mixed import mixedlm

            return mixedlm.describe(model, data)
        return None


plugin = MixedPlugin()
