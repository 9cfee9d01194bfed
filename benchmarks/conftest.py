"""The fixtures that declare a race or a measurement, and the keeping of their results."""

import environment  # noqa: F401

# isort: split
import time
from functools import partial
from pathlib import Path

import hindsight
import pytest
import report
import results
from racing import Entrant, left_out, relative_error, take_turns
from results import RACES, Record, Result, Row

import softmax_ext as sx

TIER = sx.config()["simd"]
records: dict[str, Record] = {}


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the cases that take long")
    parser.addoption("--search", action="store_true", help="find and store the peers' settings")
    parser.addoption("--results", type=Path, help="keep the results in this file as they come")
    parser.addoption("--since", type=float, default=0, help="skip its cases tried after this time")


def key(item):
    return f"{TIER} {item.nodeid}"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    if path := config.getoption("--results"):
        records.update(results.load(path))
        records.update({key(item): Record() for item in items if key(item) not in records})
        items[:] = [item for item in items if records[key(item)].start < config.option.since]
    for item in items:
        item.add_marker(pytest.mark.filterwarnings("ignore"))
        if "full" in item.keywords and not config.getoption("--full"):
            item.add_marker(pytest.mark.skip(reason="needs --full"))


def keep(config):
    if path := config.getoption("--results"):
        results.save(records, path)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    records[key(item)] = Record(results.STARTED, time.time())
    keep(item.config)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    outcome = yield
    if call.when == "call" or not outcome.passed:
        record = records[key(item)]
        record.outcome, record.duration = outcome.outcome, outcome.duration
        record.context = report.context() | {"Not installed or not set": sorted(left_out)}
        if not outcome.passed:
            record.results, record.rows = [], []
        keep(item.config)
        if item.config.getoption("--results"):
            print(f"\n{report.progress(key(item), record)} ", end="", flush=True)
    return outcome


@pytest.fixture
def race(request):
    """Run one case. `expected` is the right answer, or a function from an answer to its error.

    Every error must be within `tolerance`, unless the peers are given a `peer_tolerance`.
    """

    def run(name, case, ours, peers, expected, tolerance, shown=None, peer_tolerance=None):
        def entrant(call):
            return call if isinstance(call, Entrant) else Entrant(call)

        if request.config.getoption("--results"):  # the docs have no room for the reference's time
            shown = {label: call for label, call in (shown or {}).items() if label == "copy"}
        seconds, errors = take_turns(
            entrant(ours),
            {label: entrant(call) for label, call in peers.items()},
            {label: entrant(call) for label, call in (shown or {}).items()},
            expected if callable(expected) else partial(relative_error, expected=expected),
        )
        assert errors["ours"] <= tolerance, errors
        assert all(errors[label] <= (peer_tolerance or tolerance) for label in peers), errors
        on_tier = f"{name}, {TIER}"
        result = Result(on_tier if on_tier in RACES else name, case, seconds, errors)
        records[key(request.node)].results.append(result)
        if not request.config.getoption("--results"):  # for pytest's --benchmark-compare
            benchmark = request.getfixturevalue("benchmark")
            benchmark.group = name
            benchmark.pedantic(
                entrant(ours).call, iterations=1 + int(0.003 / seconds["ours"]), rounds=1
            )
        return result

    return run


@pytest.fixture
def race_with_hindsight(race, pytestconfig):
    """Run one case against the peers' stored settings, or with --search, only find those."""

    def run(name, case, ours, peers, gap):
        label = f"{name}: {case}"
        if pytestconfig.getoption("--search"):
            return hindsight.search(label, peers, gap)
        settings = hindsight.stored().get(label)
        assert settings is not None, "a new case needs one run with --search"
        finalists = hindsight.finalists(settings, peers)
        if settings and not finalists:
            pytest.skip(f"needs one of {', '.join(settings)}")
        # Other threads or another processor round differently, which can move a peer's last step.
        result = race(
            name, case, ours, finalists, gap, hindsight.GAP, peer_tolerance=10 * hindsight.GAP
        )
        result.limit = None if finalists else hindsight.LIMIT

    return run


@pytest.fixture
def tabulate(request):
    """Adds a row to a table of measurements. `missed` is a sentence, or else false."""

    def add(table, cells, missed=""):
        records[key(request.node)].rows.append(Row(table, cells, missed or ""))

    return add


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter, config):
    if not config.getoption("--results"):
        terminalreporter.section("results")
        terminalreporter.write_line(report.for_terminal(records))
