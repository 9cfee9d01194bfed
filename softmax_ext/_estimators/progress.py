"""The progress bar of a fit."""

import math
import sys
import time
from typing import TYPE_CHECKING, Self

from .base import SoftmaxClassifier

if TYPE_CHECKING:
    from tqdm import tqdm

DELAY = 2.0  # seconds before a bar appears unasked


class Progress:
    """A tqdm bar that is made only when it is due, since that takes longer than a small fit."""

    def __init__(self, model: SoftmaxClassifier, unit: str, total: int | None = None) -> None:
        self._options = {"desc": type(model).__name__, "unit": unit, "total": total}
        self._verbose = model.verbose
        self._bar: tqdm | None = None
        self._due = time.monotonic() + (0 if model.verbose else DELAY)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def show(self, done: int, **figures: float) -> None:
        if self._bar is None:
            if time.monotonic() < self._due:
                return
            self._bar, self._due = self._open(done), math.inf
            if self._bar is None:
                return
        self._bar.set_postfix({name: f"{value:.6g}" for name, value in figures.items()}, False)
        self._bar.update(done - self._bar.n)

    def _open(self, done: int) -> "tqdm | None":
        """The bar, or None if it is not wanted or there is nowhere to draw it."""
        try:
            wanted = self._verbose
            if wanted is None:
                wanted = "ipykernel" in sys.modules or sys.stderr.isatty()
            if not wanted:
                return None
            sys.stderr.write("")  # tqdm keeps its lock if it is the first to fail
            from tqdm import tqdm

            return tqdm(initial=done, **self._options)
        except (AttributeError, ValueError, OSError):  # stderr is None, closed or a logger's stub
            return None
