"""Finds, stores and recalls the loosest `tol` at which each peer gets within 1e-6 of the optimum.

The search runs on one thread and counts CPU time, so a busy machine does not mislead it.
"""

import json
import math
import multiprocessing
import signal
import time
from collections.abc import Callable
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from racing import Entrant, one_thread, time_turn

import softmax_ext as sx

GAP = 1e-6
LIMIT = 20.0  # seconds for one attempt, until some peer has finished
QUICK = 0.5  # seconds, under which noise or the cost of threads may decide the winner
SERIAL = ("sag", "glmnet", "liblinear")  # the peers that have no threads
SETTINGS = Path(__file__).with_name("settings.json")
LOOSEST, FIRST, TIGHTEST = 0, 4, 28  # in half decades: a `tol` is 10 ** (-level / 2)

Peer = Callable[[float, int], Entrant]  # from `tol` and a number of threads
ErrorOf = Callable[[Any], float]


def rival_limit(best: float) -> float:
    """The one-thread time within which another peer might still win on more threads."""
    return best + min(max(best, 0.01), 1)


def stored() -> dict[str, dict[str, dict[str, float]]]:
    """For each case, the `tol` and one-thread `seconds` of each peer that finished in time."""
    return json.loads(SETTINGS.read_text()) if SETTINGS.exists() else {}


def search(case: str, peers: dict[str, Peer], error_of: ErrorOf) -> None:
    """Stores the case's settings. Put the likeliest winner first, to save time."""
    found, limit = {}, LIMIT
    for name, peer in peers.items():
        if setting := _loosest(peer, error_of, limit):
            found[name] = setting
            limit = min(limit, max(0.2, rival_limit(setting["seconds"])))
    lines = [f"{json.dumps(k)}: {json.dumps(v)}" for k, v in (stored() | {case: found}).items()]
    SETTINGS.write_text("{\n" + ",\n".join(sorted(lines)) + "\n}\n")


def finalists(settings: dict[str, dict[str, float]], peers: dict[str, Peer]) -> dict[str, Entrant]:
    """The best installed peer and its close rivals, on the threads on which they might win."""
    times = {name: settings[name]["seconds"] for name in settings if name in peers}
    entrants = {}
    for place, name in enumerate(sorted(times, key=times.__getitem__)):
        tol = settings[name]["tol"]
        label = f"{name}, tol {tol:.0e}"
        is_close = times[name] <= rival_limit(min(times.values()))
        if place == 0 or (is_close and times[name] < QUICK):
            entrants[f"{label}, 1 thread"] = replace(peers[name](tol, 1), setting=one_thread)
        if is_close and not name.startswith(SERIAL):
            entrants[label] = peers[name](tol, sx.config()["threads"])
    return entrants


def _loosest(peer: Peer, error_of: ErrorOf, limit: float) -> dict[str, float] | None:
    """Tightens `tol` until the answer is close enough, then bisects the last stride."""
    too_loose, too_tight, level = LOOSEST - 1, TIGHTEST + 1, FIRST
    setting, last_error = None, math.inf
    while too_loose < level < too_tight:
        tol = float(f"{10 ** (-level / 2):.0e}")
        seconds, error = _attempt(peer(tol, 1), error_of, limit)
        if error <= GAP or seconds > limit:
            too_tight = level
        else:
            too_loose = level
        if error <= GAP and seconds <= limit:
            setting = {"tol": tol, "seconds": float(f"{seconds:.3g}")}
        stalled = error == last_error and tol < GAP
        far_off = error > 100 * GAP and limit / 2 < seconds < math.inf
        if setting is None and (stalled or far_off or (level == FIRST and error == math.inf)):
            break
        if too_tight > TIGHTEST:  # the error falls about as the square of `tol`
            level += max(1, int(min(4, math.log10(error / GAP))))
        else:
            level = (too_loose + too_tight) // 2
        last_error = error
    return setting


def _attempt(entrant: Entrant, error_of: ErrorOf, limit: float) -> tuple[float, float]:
    """Seconds and error, from a child process, since compiled solvers cannot be interrupted."""

    def child(pipe: Connection) -> None:
        signal.setitimer(signal.ITIMER_PROF, limit + 0.1)  # whose signal ends the process
        start = time.thread_time()  # the process's clock is coarse while a timer runs
        result = entrant.call()
        seconds = time.thread_time() - start
        signal.setitimer(signal.ITIMER_PROF, 0)
        if entrant.own_seconds:
            seconds = entrant.own_seconds(result)
        elif seconds < 0.1:  # much of which may be the new process's page faults
            seconds = time_turn(entrant, clock=time.thread_time)
        pipe.send((seconds, error_of(entrant.answer(result))))

    ours, theirs = multiprocessing.Pipe()
    with one_thread():  # threads would not survive the fork
        process = multiprocessing.get_context("fork").Process(target=child, args=(theirs,))
        process.start()
    theirs.close()
    try:
        return ours.recv()
    except EOFError:
        return math.inf, math.inf
    finally:
        process.kill()
        process.join()
