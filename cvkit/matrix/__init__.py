"""Every hook but `cvkit_describe`, for any model made of a design matrix and per-row arrays."""
