"""The hooks. All but the claim come from cvkit's support for matrix models."""

from typing import Any

import pandas as pd

from cvkit import MatrixPlugin, ModelInfo, hookimpl


class PQLPlugin(MatrixPlugin):
    @hookimpl
    def cvkit_describe(self, model: Any, data: pd.DataFrame | None) -> ModelInfo | None:
        name = f"{type(model).__module__}.{type(model).__name__}"
        return model.template.info(data) if name == "cvkit_glmm_pql.model.PQLResults" else None


plugin = PQLPlugin()
