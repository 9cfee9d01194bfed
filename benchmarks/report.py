"""The closing table and chart of a benchmark run."""

import itertools
import math
import statistics
from collections.abc import Iterator

from cpuinfo import get_cpu_info
from racing import TARGETS, UNFINISHED, Result, left_out

import softmax_ext as sx


def duration(seconds: float) -> str:
    unit, factor = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{seconds * factor:.3g} {unit}"


def machine() -> str:
    config = sx.config()
    return f"{get_cpu_info()['brand_raw']}, {config['simd']}, {config['threads']} threads"


def by_race(results: list[Result]) -> dict[str, list[Result]]:
    races = {race: [result for result in results if result.race == race] for race in TARGETS}
    return {race: cases for race, cases in races.items() if cases}


def mean_ratio(cases: list[Result]) -> float:
    """NaN if no case counts."""
    ratios = [case.ratio for case in cases if case.counts]
    return statistics.geometric_mean(ratios) if ratios else math.nan


def table(results: list[Result]) -> Iterator[str]:
    yield machine()
    for race, cases in by_race(results).items():
        yield f"\n{race:<46}{'ours':>10}{'ratio':>9}{'error':>9}  fastest peer; others timed"
        for case in cases:
            ratio = f"{'>' * (case.best_peer == UNFINISHED)}{case.ratio:.2f}"
            others = {case.best_peer: case.peers[case.best_peer], **case.shown}
            yield (
                f"  {case.case:<44}{duration(case.seconds):>10}{ratio:>9}{case.error:>9.0e}  "
                + "; ".join(f"{name} {duration(t)}" for name, t in others.items())
                + ("" if case.counts else " (not in the mean)")
            )
        (target, floor), mean = TARGETS[race], mean_ratio(cases)
        worst = min(case.ratio for case in cases)
        if math.isnan(mean):
            yield f"  no case counts towards a mean; worst {worst:.2f} (floor {floor})"
            continue
        yield (
            f"  geometric mean {mean:.2f} (target {target}), worst {worst:.2f} (floor {floor}): "
            + ("met" if mean >= target and worst >= floor else "MISSED")
        )
    if left_out:
        yield f"\nLeft out, because not installed or not set: {', '.join(sorted(left_out))}"


def draw(results: list[Result], path: str) -> None:
    from matplotlib.figure import Figure

    races = by_race(results)
    figure = Figure(figsize=(8, 1.2 + 0.45 * len(races)), layout="constrained")
    ax = figure.subplots()
    for row, (race, cases) in enumerate(races.items()):
        ratios = [case.ratio for case in cases if case.best_peer != UNFINISHED]
        rows = [row + shift for shift, _ in zip(itertools.cycle([0, -0.12, 0.12]), ratios)]
        ax.plot(ratios, rows, ".", color="C0", alpha=0.5, label="a case")
        ax.plot(mean_ratio(cases), row, "D", color="C1", label="geometric mean")
        ax.plot(TARGETS[race][0], row, "k|", markersize=20, label="target")
    ax.axvline(1, color="grey", linewidth=0.8)
    ax.set(xscale="log", xlabel="times the speed of the fastest peer", title=machine())
    ax.xaxis.set_major_formatter("{x:g}")
    ax.set_yticks(range(len(races)), list(races))
    ax.invert_yaxis()
    figure.legend(handles=ax.lines[:3], loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(path, dpi=110)
