"""What Linux says of this process. Elsewhere, or where its files are odd, nothing is known."""

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path

FORKED_WITHOUT_EXEC = 0x40  # PF_FORKNOEXEC, among the flags in /proc/self/stat


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except (OSError, ValueError):
        return ""


def _quotas(root: Path) -> Iterator[float]:
    membership = _read(root / "proc/self/cgroup")
    for controllers, group in re.findall(r"^\d+:([^:\n]*):/+(.*)", membership, re.MULTILINE):
        if controllers and "cpu" not in controllers.split(","):
            continue
        names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
        for level in (Path(group), *Path(group).parents):
            folder = root / "sys/fs/cgroup" / controllers / level
            text = " ".join(_read(folder / name) for name in names)
            # A quota of "max" or -1 means none.
            if match := re.fullmatch(r"\s*([1-9]\d{0,18})\s+([1-9]\d{0,18})\s*", text):
                yield int(match[1]) / int(match[2])


def cpu_quota(root: Path = Path("/")) -> float:
    """The cores that this process's control groups allow it, or inf."""
    return min(_quotas(root), default=math.inf)


def inherited_openmp(root: Path = Path("/")) -> list[range]:
    """In a forked child, the addresses of the OpenMP runtimes loaded so far.

    Any of them may have come from the parent, with a pool that has no threads behind it.
    """
    # The flags are the seventh field after the program's name, which may hold anything.
    flags = re.match(r"(?: \S+){6} (\d+)", _read(root / "proc/self/stat").rpartition(")")[2])
    if not (flags and int(flags[1]) & FORKED_WITHOUT_EXEC):
        return []
    runtime = r"^([0-9a-f]+)-([0-9a-f]+) .*/lib[gi]?omp[^/\n]*$"
    spans = re.findall(runtime, _read(root / "proc/self/maps"), re.MULTILINE)
    return [range(int(start, 16), int(stop, 16)) for start, stop in spans]
