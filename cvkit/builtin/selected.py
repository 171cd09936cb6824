"""cvkit's own fits, such as the model that a selection chose, as models to validate."""

from typing import Any

import pandas as pd

from cvkit import MatrixPlugin, ModelInfo, hookimpl
from cvkit.kit import MatrixFit


class SelectedPlugin(MatrixPlugin):
    @hookimpl(trylast=True)
    def cvkit_describe(self, model: Any, data: pd.DataFrame | None) -> ModelInfo | None:
        if not isinstance(model, MatrixFit) or model.origin is None:
            return None
        return model.origin.describe_fit(model, data)


plugin = SelectedPlugin()
