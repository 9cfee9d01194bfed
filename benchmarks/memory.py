"""Runs a job in a new process, and measures its private memory. Linux only."""

import multiprocessing
import os
import re
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any


def private_megabytes(process: int | str = "self") -> float:
    """Resident memory that no file backs, so a memory map does not count."""
    return (
        int(re.findall(r"RssAnon:\s*(\d+)", Path(f"/proc/{process}/status").read_text())[0]) / 1e3
    )


def in_new_process(job: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    """The job's result, and the peak private megabytes of its whole process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        process, peak = pool.submit(os.getpid).result(), 0.0
        future = pool.submit(job, *arguments)
        while not future.done():
            peak = max(peak, private_megabytes(process))
            time.sleep(0.005)
        return future.result(), peak
