"""A progress bar that appears only when a run is slow and someone is watching."""

import sys
import time
from typing import Any

_PATIENCE = 2.0  # seconds


class Progress:
    """Counts folds. ``show`` is True, False or ``"auto"``."""

    def __init__(self, show: bool | str = False) -> None:
        self._show, self._bar = show, None
        self._total = self._done = 0
        self._started = time.monotonic()

    def expect(self, folds: int) -> None:
        """Add to the work ahead."""
        self._total += folds

    def advance(self, folds: int) -> None:
        """Record finished work."""
        self._done += folds
        bar: Any = self._bar
        if bar is not None:
            bar.total = self._total
            bar.update(folds)
        elif self._show is True or (self._show and self._is_worth_showing()):
            from tqdm.auto import tqdm

            self._bar = tqdm(
                total=self._total,
                initial=self._done,
                unit="fold",
                desc="Cross-validating",
                leave=self._show is True,
            )

    def _is_worth_showing(self) -> bool:
        slow = time.monotonic() - self._started > _PATIENCE and self._done < self._total
        return slow and ("ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty()))

    def close(self) -> None:
        """Take the bar down."""
        if self._bar is not None:
            self._bar.close()
