"""Times entrants in turns, and checks their answers."""

import importlib
import math
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

LONG = 1.0  # seconds: a call that takes longer is timed once
SLOW = 0.1  # one that takes longer is timed twice, in its only turn
FAR_BEHIND = 2  # a peer this many times slower than another gets no second turn

left_out: set[str] = set()


def optional(module: str) -> Any:
    """A peer's module, or None if it is not installed."""
    try:
        return importlib.import_module(module)
    except ImportError:
        left_out.add(module.partition(".")[0])
        return None


def cases(names: str, quick: list[Any], full: list[Any]) -> pytest.MarkDecorator:
    """Parametrises a race with the cases of every run, and those that need --full."""
    slow = [
        pytest.param(*(case if "," in names else [case]), marks=pytest.mark.full) for case in full
    ]
    return pytest.mark.parametrize(names, quick + slow, ids=str)


@dataclass
class Entrant:
    call: Callable[[], Any]
    setting: Callable[[], AbstractContextManager[Any]] = nullcontext  # entered untimed
    answer: Callable[[Any], Any] = lambda result: result  # what is checked, also untimed
    own_seconds: Callable[[Any], float] | None = None  # for another program, which times itself


def settle() -> None:
    """Wait until the last entrant's threads have stopped spinning, but no more than 0.3 s."""
    for _ in range(30):
        before = time.process_time()
        time.sleep(0.01)
        if time.process_time() - before < 0.001:
            return


def time_turn(
    entrant: Entrant,
    judge: Callable[[Any], None] | None = None,
    budget: float = 0.02,
    clock: Callable[[], float] = time.perf_counter,
) -> float:
    """The median time of a call during one turn. `judge` sees the first call's answer."""
    with entrant.setting():
        start = clock()
        result = entrant.call()
        first = clock() - start
        if judge:
            judge(entrant.answer(result))
        if entrant.own_seconds:
            return entrant.own_seconds(result)
        if first > LONG:
            return first
        del result
        times, batch, deadline = [], 1, clock() + budget
        while len(times) < (3 if first < budget else 1) or clock() < deadline:
            start = clock()
            for _ in range(batch):
                entrant.call()
            times.append((clock() - start) / batch)
            batch = math.ceil(2e-4 / times[-1])
    return min(first, *times) if first > SLOW else statistics.median(times)


def take_turns(
    ours: Entrant,
    peers: dict[str, Entrant],
    shown: dict[str, Entrant],
    error_of: Callable[[Any], float],
) -> tuple[dict[str, float], dict[str, float]]:
    """Each entrant's best turn, and its error. Those only `shown` get one, unchecked."""
    seconds: dict[str, float] = {}
    errors: dict[str, float] = {}

    def judge(name: str, answer: Any) -> None:
        errors[name] = float(error_of(answer))

    for name, entrant in {"ours": ours, **peers, **shown}.items():
        settle()
        seconds[name] = time_turn(entrant, None if name in shown else partial(judge, name))
    fastest = min((seconds[name] for name in peers), default=0)
    close = {name: peers[name] for name in peers if seconds[name] < FAR_BEHIND * fastest}
    for name, entrant in {"ours": ours, **close}.items():
        if seconds[name] < SLOW:
            settle()
            seconds[name] = min(seconds[name], time_turn(entrant))
    return seconds, errors


def relative_error(answer: Any, expected: Any) -> float:
    """The largest difference, relative to the largest expected value."""
    if isinstance(expected, tuple):
        return max(map(relative_error, answer, expected))
    return float(np.max(np.abs(np.asarray(answer) - expected)) / np.max(np.abs(expected)))


def one_thread() -> AbstractContextManager[Any]:
    """Holds BLAS and OpenMP, and so our kernels too, to one thread."""
    return threadpool_limits(1)


@contextmanager
def one_torch_thread() -> Iterator[None]:
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


def both_ways(name: str, call: Callable[[], Any], limit: Any = one_thread) -> dict[str, Entrant]:
    """A peer on all threads and on one."""
    return {name: Entrant(call), f"{name}, 1 thread": Entrant(call, limit)}


def torch_entrants(call: Callable[[], Any]) -> dict[str, Entrant]:
    return both_ways("PyTorch", call, one_torch_thread)
