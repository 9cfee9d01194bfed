"""Runs every race, and writes the docs' tables and charts. Leave the machine otherwise idle.

python benchmarks/publish.py                      everything, from nothing
python benchmarks/publish.py -k "busy or grid"    these again, keeping the other results
python benchmarks/publish.py --resume             only the cases that have no result
python benchmarks/publish.py --write-only         no races: the docs from the saved results
"""

import argparse
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import report
import results

import softmax_ext as sx

ROOT = Path(__file__).resolve().parents[1]
RESULTS = ROOT / ".benchmarks/races.json"
PAGES = ["README.md", "docs/benchmarks.md", "docs/large-data.md"]
ON_AVX2_TOO = ["benchmarks/test_functions.py", "benchmarks/test_gradient_training.py"]
CASE_LIMIT = 240  # seconds, after which a case is taken to hang
REGION = re.compile(r"(<!-- generated: (.+?) -->\n).*?(<!-- end -->)", re.DOTALL)


def run_races(files: list[str], chosen: str, since: float, **variables: str) -> None:
    """Starts pytest again after each case that hangs or crashes, skipping those already tried."""
    command = [
        sys.executable, "-m", "pytest", *files, "-q", "-rf", "--tb=short", "--full", "-k", chosen,
        f"--results={RESULTS}", f"--since={since}",
        "-o", f"faulthandler_timeout={CASE_LIMIT}", "-o", "faulthandler_exit_on_timeout=true",
    ]  # fmt: skip
    while True:
        start = time.time()
        subprocess.run(command, cwd=ROOT, env=os.environ | variables)
        records = results.load(RESULTS).values()
        if not any(each.outcome == results.STARTED and each.start >= start for each in records):
            return


def fill(page: str, regions: dict[str, str]) -> str:
    return REGION.sub(
        lambda match: f"{match[1]}\n{regions.get(match[2], 'Not measured.')}\n\n{match[3]}", page
    )


def write_docs() -> None:
    records = results.load(RESULTS)
    if not records:
        sys.exit(f"There are no results in {RESULTS}, so the docs stay as they are.")
    regions = report.regions(records)
    for path in (ROOT / page for page in PAGES):
        path.write_text(fill(path.read_text("utf-8"), regions), "utf-8")
    report.draw(records, ROOT / "docs/images/races.png")
    print(*(regions[name] for name in ("speed-ups", "costs", "provenance")), sep="\n\n")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("-k", default="", help="choose cases, as pytest does")
    parser.add_argument("--resume", action="store_true")
    parser.add_argument("--write-only", action="store_true")
    options, start = parser.parse_args(), time.time()
    if not options.write_only:
        kept = results.load(RESULTS) if options.k or options.resume else {}
        if options.resume:
            kept = {
                test: record if record.outcome == "passed" else results.Record()
                for test, record in kept.items()
            }
        results.save(kept, RESULTS)
        since = 0 if options.resume else start
        run_races(["benchmarks"], options.k, since)
        if sx.config()["simd"] == "avx512":
            run_races(ON_AVX2_TOO, options.k, since, SOFTMAX_EXT_SIMD="avx2")
        if not options.k:
            subprocess.run([sys.executable, "benchmarks/figures.py", "docs/images"], cwd=ROOT)
    write_docs()
    print(f"\nThat took {(time.time() - start) / 60:.1f} minutes.")


if __name__ == "__main__":
    main()
