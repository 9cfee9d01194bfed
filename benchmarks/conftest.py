import os

# These force slow kernels on NumPy, and are read when it loads.
for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(variable, None)

import pytest  # noqa: E402
import report  # noqa: E402
from racing import Entrant, Result, relative_error, take_turns  # noqa: E402

results: list[Result] = []
notes: list[str] = []


def pytest_addoption(parser):
    parser.addoption("--chart", metavar="PNG", help="draw the results to this file")
    parser.addoption(
        "--solvers", nargs="+", help="search only these of scikit-learn's, to save time"
    )
    parser.addoption("--full", action="store_true", help="also run the cases that take minutes")


def pytest_collection_modifyitems(config, items):
    for item in items:
        item.add_marker(pytest.mark.filterwarnings("ignore"))
        if "full" in item.keywords and not config.getoption("--full"):
            item.add_marker(pytest.mark.skip(reason="needs --full"))


@pytest.fixture
def race(benchmark):
    """Run one case. `expected` is the right answer, or a function from an answer to its error.

    `timed` holds peers too slow to take turns, whose search in this run has already timed them.
    """

    def run(name, case, ours, peers, expected, tolerance, shown=None, timed=None):
        shown = shown or {}
        entrants = {
            key: value if isinstance(value, Entrant) else Entrant(value)
            for key, value in {"ours": ours, **peers, **shown}.items()
        }

        def error_of(key, answer):
            if key == "copy":
                return 0.0
            return expected(answer) if callable(expected) else relative_error(answer, expected)

        seconds, errors = take_turns(entrants, error_of)
        assert all(error <= tolerance for error in errors.values()), errors
        rivals = {key: seconds[key] for key in peers} | (timed or {})
        others = {key: seconds[key] for key in shown}
        result = Result(name, case, seconds["ours"], errors["ours"], rivals, others)
        results.append(result)
        # pytest-benchmark keeps our time, so that --benchmark-compare can find a slowdown.
        benchmark.group = name
        benchmark.extra_info.update(ratio=result.ratio, error=result.error, seconds=seconds)
        repeats = max(1, int(0.003 / result.seconds))
        benchmark.pedantic(
            entrants["ours"].call, iterations=repeats, rounds=3 if repeats > 1 else 1
        )

    return run


@pytest.fixture
def note():
    """Adds a line to the closing report."""
    return notes.append


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter, config):
    if notes:
        terminalreporter.section("measurements")
        terminalreporter.write_line("\n".join(notes))
    if results:
        terminalreporter.section("races")
        for line in report.table(results):
            terminalreporter.write_line(line)
        if path := config.getoption("--chart"):
            report.draw(results, path)
