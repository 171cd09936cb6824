"""Folds in, held-out predictions out."""
