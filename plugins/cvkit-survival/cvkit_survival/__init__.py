"""Cross-validation of models of censored times."""

from cvkit_survival.wrapper import AtHorizon, at_horizon

__all__ = ["AtHorizon", "at_horizon"]
