"""Turns results into Markdown tables and a chart."""

import contextlib
import math
import platform
import subprocess
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from importlib import metadata
from pathlib import Path

from cpuinfo import get_cpu_info
from results import RACES, Record, Result, mean_ratio

import softmax_ext as sx

PACKAGES = [
    "numpy", "scipy", "scikit-learn", "scikit-learn-intelex", "torch", "jax", "onnxruntime", "dask",
    "liblinear-multicore", "skglm", "cyanure", "adelie", "statsmodels",
]  # fmt: skip
TIMES = "\N{MULTIPLICATION SIGN}"
Records = dict[str, Record]


def rounded(number: float) -> str:
    return f"{float(f'{number:.3g}'):g}"


def duration(seconds: float) -> str:
    unit, factor = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{rounded(seconds * factor)} {unit}"


def times(ratio: float) -> str:
    return "none" if math.isnan(ratio) else rounded(ratio) + TIMES


@cache
def machine() -> str:
    config = sx.config()
    return f"{get_cpu_info()['brand_raw']}, {config['simd']}, {config['threads']} threads"


@cache
def context() -> dict[str, list[str]]:
    """What a reader needs to know about a run."""
    software, commits = [f"Python {platform.python_version()}"], []
    for package in PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            software.append(f"{package} {metadata.version(package)}")
    with contextlib.suppress(OSError, subprocess.CalledProcessError):
        command = ["git", "-C", Path(__file__).parent, "rev-parse", "--short", "HEAD"]
        commits = subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL).split()
    return {"Machine": [machine()], "Software": software, "Commit": commits}


def table(rows: list[dict[str, str]]) -> str:
    if not rows:
        return "None."
    columns = list(dict.fromkeys(column for row in rows for column in row))
    lines = [columns, ["---"] * len(columns), *([row.get(c, "") for c in columns] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def bullets(items: Iterable[str]) -> str:
    return "\n".join(f"- {item}" for item in items) or "None."


def by_race(records: Records) -> dict[str, list[Result]]:
    every = [result for record in records.values() for result in record.results]
    races = {name: [result for result in every if result.race == name] for name in RACES}
    return {name: cases for name, cases in races.items() if cases}


def summary_row(name: str, cases: list[Result]) -> dict[str, str]:
    race, mean = RACES[name], mean_ratio(cases)
    ratios = [case.ratio for case in cases if case.peer]
    worst = (max if race.ceiling else min)(ratios, default=math.nan)
    in_mean = sum(case.in_mean for case in cases)
    wanted = {"mean": race.mean, "worst": race.floor or race.ceiling}
    target = ", ".join(f"{what} {times(ratio)}" for what, ratio in wanted.items() if ratio)
    missed = mean < (race.mean or 0) or any(case.misses for case in cases)
    verdict = "**missed**" if missed else "met"
    return {
        "Race": race.title,
        "Against": race.against,
        "Cases": f"{len(cases)}" if in_mean == len(cases) else f"{in_mean} of {len(cases)}",
        "Mean": f"**{times(mean)}**",
        "Worst": times(worst),
        "Target": f"{target}: {verdict}" if target and ratios else target,
    }


def summary(records: Records, costs: bool) -> list[dict[str, str]]:
    races = by_race(records).items()
    return [summary_row(name, cases) for name, cases in races if bool(RACES[name].ceiling) == costs]


def case_row(case: Result) -> dict[str, str]:
    row = {"Case": case.case, "Ours": duration(case.seconds["ours"])}
    if case.peer is None:
        return row | {"Against": f"none finished in {duration(case.limit)} on one thread"}
    row |= {"Against": case.peer, "Its time": duration(case.seconds[case.peer])}
    row["Ratio"] = times(case.ratio) + ("" if case.in_mean else ", not in the mean")
    if measure := RACES[case.race].error:
        both = (f"{case.errors[name]:.3g}" for name in ("ours", case.peer))
        row[f"{measure.capitalize()}: ours, its"] = ", ".join(both)
    return row


def functions_grid(cases: list[Result]) -> list[dict[str, str]]:
    """A row for each shape, since a row for each case would fill pages."""
    ratios = defaultdict(lambda: defaultdict(list))
    for case in cases:
        function, _, shape = case.case.split(" ", 2)
        ratios[shape][f"`{function}`"].append(rounded(case.ratio))
    return [
        {"Shape": shape} | {function: ", ".join(each) for function, each in row.items()}
        for shape, row in ratios.items()
    ]


def shortfalls(records: Records) -> list[dict[str, str]]:
    """The cases that we lose, or that miss their race's target."""
    return [
        {"Race": RACES[name].title} | dict(list(case_row(case).items())[:5])
        for name, cases in by_race(records).items()
        for case in cases
        if case.misses or (case.ratio < 1 and not RACES[name].ceiling)
    ]


def provenance(records: Records) -> str:
    facts = defaultdict(dict)
    for record in records.values():
        for label, values in record.context.items():
            facts[label] |= dict.fromkeys(values)
    lines = [f"{label}: {'; '.join(values)}." for label, values in facts.items() if values]
    without_result = defaultdict(list)
    for test, record in records.items():
        if record.outcome != "passed":
            without_result[record.outcome].append(f"`{test.replace('benchmarks/', '')}`")
    for outcome, tests in without_result.items():
        listed = ", ".join(tests) if len(tests) <= 10 else f"{len(tests)} cases"
        lines.append(f"Missing from the figures ({outcome}): {listed}.")
    return bullets(lines)


def measurements(records: Records) -> dict[str, str]:
    tables = defaultdict(list)
    for record in records.values():
        for row in record.rows:
            tables[row.table].append(row.cells)
    return {name: table(rows) for name, rows in tables.items()}


def regions(records: Records) -> dict[str, str]:
    """The text for each marked region of the docs."""
    races, speed_ups = by_race(records), summary(records, costs=False)
    headlines = [race.title for race in RACES.values() if race.headline]
    rows = [row for record in records.values() for row in record.rows]
    return {
        "provenance": provenance(records),
        "headlines": table([row for row in speed_ups if row["Race"] in headlines]),
        "speed-ups": table(speed_ups),
        "costs": table(summary(records, costs=True)),
        "shortfalls": table(shortfalls(records)),
        "other misses": bullets(row.missed for row in rows if row.missed),
        **{name: table([case_row(case) for case in cases]) for name, cases in races.items()},
        **{name: table(functions_grid(races[name])) for name in races if "functions" in name},
        **measurements(records),
    }


def one_line(case: Result) -> str:
    others = [name for name in case.seconds if name == case.peer or name not in case.errors]
    return (
        f"{case.case:<52}{duration(case.seconds['ours']):>9}{times(case.ratio):>8}"
        f"  error {case.errors['ours']:.0e}  "
        + "; ".join(f"{name} {duration(case.seconds[name])}" for name in others)
    )


def progress(test: str, record: Record) -> str:
    found = [f"{case.race}: {one_line(case)}" for case in record.results]
    found += [", ".join(row.cells.values()) for row in record.rows]
    return f"[{record.duration:5.1f} s] " + ("; ".join(found) or f"{test} {record.outcome}")


def for_terminal(records: Records) -> str:
    parts = [provenance(records)]
    for name, cases in by_race(records).items():
        heading = "{Race}: mean {Mean}, worst {Worst} ({Target})".format(**summary_row(name, cases))
        parts.append("\n  ".join([heading.replace("*", ""), *map(one_line, cases)]))
    return "\n\n".join([*parts, *measurements(records).values()])


def draw(records: Records, path: Path) -> None:
    from matplotlib.figure import Figure

    races = {name: cases for name, cases in by_race(records).items() if not RACES[name].ceiling}
    figure = Figure(figsize=(9, 1.2 + 0.36 * len(races)), layout="constrained")
    ax = figure.subplots()
    for row, (name, cases) in enumerate(races.items()):
        rows = [row + 0.13 * ((i + 1) % 3 - 1) for i in range(len(cases))]
        ax.plot([case.ratio for case in cases], rows, ".", color="C0", alpha=0.5, label="a case")
        ax.plot(mean_ratio(cases), row, "D", color="C1", label="geometric mean")
        target = RACES[name].mean or RACES[name].floor or math.nan
        ax.plot(target, row, "k|", markersize=18, label="target")
    figure.legend(handles=ax.lines[:3], loc="outside lower center", ncols=3, frameon=False)
    ax.axvline(1, color="grey", linewidth=0.8)
    ax.set(xscale="log", xlabel="times the speed of the fastest peer")
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_formatter("")
    ax.set_yticks(range(len(races)), [RACES[name].title.replace("`", "") for name in races])
    ax.grid(alpha=0.3)
    ax.invert_yaxis()
    figure.savefig(path, dpi=100)
