"""scikit-learn estimators for cvkit. Installing it is enough: import nothing."""

__version__ = "0.1.0"
