"""The hooks. All but the claim come from cvkit's support for matrix models."""

from typing import Any

import pandas as pd

from cvkit import MatrixPlugin, ModelInfo, hookimpl


class PQLPlugin(MatrixPlugin):
    @hookimpl
    def cvkit_describe(self, model: Any, data: pd.DataFrame | None) -> ModelInfo | None:
        is_ours = (type(model).__module__, type(model).__name__) == (
            "cvkit_glmm_pql.model",
            "PQLResults",
        )
        return model.template.info(data) if is_ours else None


plugin = PQLPlugin()
