"""Times entrants in turns, and checks their answers."""

import importlib
import math
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

#: For each race: the geometric mean to reach, and the ratio that no case may fall below.
TARGETS = {
    "functions": (2.5, 0.95),
    "everything else": (3, 0.95),
    "two-layer network": (1, 1),
    "language-model loss": (1, 1),
    "gradient training": (3, 1.5),
    "fit": (10, 2),
    "L1 and elastic net": (10, 3),
    "choosing C": (10, 3),
    "predict_proba, one row": (10, 10),
    "predict_proba, many rows": (4, 4),
}
UNFINISHED = "none finished in"  # stands for the peers when their time is only a lower bound
SETTLE = 0.1  # seconds for the last entrant's threads to stop spinning

left_out: set[str] = set()


def optional(module: str) -> Any:
    """A peer's module, or None if it is not installed."""
    try:
        return importlib.import_module(module)
    except ImportError:
        left_out.add(module)
        return None


@dataclass
class Entrant:
    call: Callable[[], Any]
    setting: Callable[[], AbstractContextManager[Any]] = nullcontext  # entered untimed
    answer: Callable[[Any], Any] = lambda result: result  # what is checked, also untimed


@dataclass
class Result:
    race: str
    case: str
    seconds: float
    error: float
    peers: dict[str, float]
    shown: dict[str, float] = field(default_factory=dict)  # timed, but not raced

    @property
    def best_peer(self) -> str:
        return min(self.peers, key=self.peers.__getitem__)

    @property
    def ratio(self) -> float:
        return self.peers[self.best_peer] / self.seconds

    @property
    def counts(self) -> bool:
        """Whether the case is in its race's mean.

        One that no peer finished is not, since its ratio only reflects the time limit. Nor is one
        at the speed of a copy, in "everything else".
        """
        if self.best_peer == UNFINISHED:
            return False
        return self.race != "everything else" or self.seconds > 1.25 * self.shown.get("copy", 0)


def time_turn(entrant: Entrant, judge: Callable[[Any], None] | None, budget: float = 0.03) -> float:
    """The median time of a call during one turn. `judge` sees the first call's answer."""
    with entrant.setting():
        start = time.perf_counter()
        result = entrant.call()
        first = time.perf_counter() - start
        if judge:
            judge(entrant.answer(result))
        if first > 1:
            return first
        del result
        times, batch, deadline = [], 1, time.perf_counter() + budget
        while len(times) < (3 if first < 0.1 else 1) or time.perf_counter() < deadline:
            start = time.perf_counter()
            for _ in range(batch):
                entrant.call()
            times.append((time.perf_counter() - start) / batch)
            batch = math.ceil(2e-4 / times[-1])
    return statistics.median(times)


def take_turns(
    entrants: dict[str, Entrant], error_of: Callable[[str, Any], float], rounds: int = 2
) -> tuple[dict[str, float], dict[str, float]]:
    """Each entrant's best turn and its error. Those far behind get no second turn."""
    seconds: dict[str, float] = {}
    errors: dict[str, float] = {}

    def judge(name: str, answer: Any) -> None:
        errors[name] = error_of(name, answer)

    for _ in range(rounds):
        for name, entrant in entrants.items():
            rivals = [t for other, t in seconds.items() if other not in ("ours", "copy")]
            if name != "ours" and name in seconds and seconds[name] > 3 * min(rivals, default=0):
                continue
            time.sleep(SETTLE)
            turn = time_turn(entrant, None if name in errors else partial(judge, name))
            seconds[name] = min(turn, seconds.get(name, math.inf))
    return seconds, errors


def relative_error(answer: Any, expected: Any) -> float:
    """The largest difference, relative to the largest expected value."""
    if isinstance(expected, tuple):
        return max(map(relative_error, answer, expected))
    return float(np.max(np.abs(np.asarray(answer) - expected)) / np.max(np.abs(expected)))


def torch_entrants(
    call: Callable[[], Any], name: str = "PyTorch", **more: Any
) -> dict[str, Entrant]:
    """A PyTorch call on all threads and on one."""
    import torch

    @contextmanager
    def one_thread() -> Iterator[None]:
        before = torch.get_num_threads()
        torch.set_num_threads(1)
        yield
        torch.set_num_threads(before)

    return {name: Entrant(call, **more), f"{name}, 1 thread": Entrant(call, one_thread, **more)}
