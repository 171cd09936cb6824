"""The exceptions and the warning that cvkit raises."""


class UnsupportedModelError(TypeError, ValueError):
    """No plugin can cross-validate this object."""


class PluginError(RuntimeError):
    """A plugin broke a promise of the hook specifications."""


class FoldError(RuntimeError):
    """A model could not be fitted to, or predict for, one fold."""


class CVWarning(UserWarning):
    """Something changes how a cross-validated number should be read."""
