"""The trials, a module for each kind of model."""
