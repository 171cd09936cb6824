"""Exact best-subsets regression as a selection step for cvkit."""

from cvkit_best_subsets.step import BestSubsets
from cvkit_best_subsets.table import SubsetTable

__all__ = ["BestSubsets", "SubsetTable"]
