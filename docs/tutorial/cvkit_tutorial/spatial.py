"""A scheme: hold out square blocks of a map, and train on no row that is near the block's rows."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

import cvkit


@dataclass(frozen=True)
class SpatialBlocks(cvkit.Scheme):
    """``size`` is the side of a block. It and ``buffer`` are in the coordinates' units."""

    coordinates: tuple[str, str] = ("long", "lat")
    size: float = 5.0
    buffer: float = 1.0

    def folds(
        self, frame: pd.DataFrame, units: cvkit.Units, rng: np.random.Generator
    ) -> cvkit.Folds:
        from scipy.spatial import KDTree

        points, blocks = self._points(frame), self._blocks(frame)
        tests = [np.flatnonzero(blocks == block) for block in range(blocks.max() + 1)]

        def train(split: int) -> np.ndarray:
            distances, _ = KDTree(points[tests[split]]).query(points)
            return np.flatnonzero(distances > self.buffer)

        return cvkit.Folds.from_tests(len(frame), tests, train)

    def inner_folds(
        self, frame: pd.DataFrame, units: cvkit.Units, rng: np.random.Generator, k: int | str | None
    ) -> cvkit.Folds:
        return self.folds(frame, units, rng)

    def describe(self, folds: cvkit.Folds, units: cvkit.Units) -> str:
        return f"{len(folds)} blocks of side {self.size:g}, with a buffer of {self.buffer:g}"

    def spread(
        self, values: np.ndarray, rows: np.ndarray, frame: pd.DataFrame, units: cvkit.Units
    ) -> cvkit.Spread | None:
        """Neighbours' losses are alike, so the standard error counts blocks and not rows."""
        return units.clustered(self._blocks(frame)).spread(values, rows)

    def _points(self, frame: pd.DataFrame) -> np.ndarray:
        points = frame.reindex(columns=list(self.coordinates)).to_numpy(float)
        if not np.isfinite(points).all():
            raise ValueError(
                f"Some rows have no value of {self.coordinates}, so they cannot be placed on the "
                "map. Drop them, or name other columns in SpatialBlocks(coordinates=...)."
            )
        return points

    def _blocks(self, frame: pd.DataFrame) -> np.ndarray:
        """The number of each row's block. Empty blocks are not counted."""
        corners, blocks = np.unique(self._points(frame) // self.size, axis=0, return_inverse=True)
        if len(corners) < 2:
            raise ValueError(
                f"With size={self.size:g} all rows are in one block, so none would be left to "
                "train on. Use a smaller size."
            )
        return blocks.ravel()


@cvkit.hookimpl
def cvkit_schemes() -> dict[str, Callable[[], cvkit.Scheme]]:
    return {"spatial_blocks": SpatialBlocks}
