"""statsmodels' MNLogit and OrderedModel for cvkit. Installing it is enough: import nothing."""

__version__ = "0.2.0"
