"""scikit-learn's estimators and metrics for cvkit. Installing it is enough."""

from cvkit_sklearn.wrapper import WithColumns

__all__ = ["WithColumns"]
__version__ = "0.2.0"
