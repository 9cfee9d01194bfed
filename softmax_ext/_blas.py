"""Holds BLAS and LAPACK to one thread.

Their results change with their thread count, and their idle threads spin against ours.
"""

import os
import sys
import threading
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import scipy.linalg  # noqa: F401  (its BLAS must be loaded before the controller looks)
from threadpoolctl import ThreadpoolController


@cache
def _libraries() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


class _Limit:
    """Counts its users, because overlapping limits would restore each other's one thread."""

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0
        self._before: list[tuple[Any, int]] = []

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._before = [(library, library.get_num_threads()) for library in _libraries()]
                for library, _ in self._before:
                    library.set_num_threads(1)
            self._users += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                for library, n_threads in self._before:
                    library.set_num_threads(n_threads)

    def renew_lock(self) -> None:
        """A forked child may have copied the lock while another thread held it."""
        self._lock = threading.Lock()


one_blas_thread = _Limit()


def blas_limit_unless(callback: Any) -> AbstractContextManager[None]:
    """Holding the limit for a whole fit saves setting it at each step, but would slow user code."""
    return one_blas_thread if callback is None else nullcontext()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=one_blas_thread.renew_lock)
