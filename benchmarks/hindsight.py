"""Finds the fastest setting at which a peer gets within 1e-6 of the optimum."""

import math
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from racing import SETTLE, UNFINISHED, Entrant
from threadpoolctl import ThreadpoolController

GAP = 1e-6
TOLERANCES = [10.0**-k for k in range(3, 12)]

Fit = Callable[[float, int], Any]  # from tol and max_iter to a fitted model


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    def expire(*_: object) -> None:
        raise TimeoutError

    before = signal.signal(signal.SIGALRM, expire)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


def _timed(call: Callable[[], Any], limit: float) -> tuple[float, Any]:
    start = time.perf_counter()
    with time_limit(limit):
        result = call()
    return time.perf_counter() - start, result


def fastest_peer(
    fits: dict[str, Fit], gap_of: Callable[[Any], float], limit: float, one_thread_too: bool = True
) -> dict[str, Any]:
    """The `peers` and `timed` arguments of a race. Put the likeliest winner first, to save time."""
    controller, best, seconds = ThreadpoolController(), None, math.inf
    for name, fit in fits.items():
        compiled = not name.startswith(("newton", "lbfgs"))
        for n_threads in (1, None) if one_thread_too and "sag" not in name else (None,):
            setting = partial(controller.limit, limits=n_threads)
            time.sleep(SETTLE)
            with setting():
                found = _loosest_tolerance(fit, gap_of, min(limit, 1.2 * seconds + 0.01), compiled)
            if found and found[0] < seconds:
                seconds, call, tol = found
                best = (
                    f"{name}, tol {tol:.0e}{', 1 thread' * (n_threads == 1)}",
                    Entrant(call, setting),
                )
    if best is None:
        return {"peers": {}, "timed": {UNFINISHED: limit}}
    if seconds > 2:
        return {"peers": {}, "timed": {best[0]: seconds}}
    return {"peers": dict([best])}


def _loosest_tolerance(
    fit: Fit, gap_of: Callable[[Any], float], limit: float, compiled: bool
) -> tuple[float, Callable[[], Any], float] | None:
    try:
        # Compiled solvers do not hear the alarm, so they get only the steps that fit in the time.
        max_iter = 10**5
        if compiled:
            max_iter = 1 + int(10 * limit / _timed(partial(fit, 1e-12, 10), limit)[0])
        for tol in TOLERANCES:
            call = partial(fit, tol, max_iter)
            seconds, model = _timed(call, limit)
            if gap_of(model) <= GAP:
                return seconds, call, tol
    except TimeoutError:
        pass
    return None
