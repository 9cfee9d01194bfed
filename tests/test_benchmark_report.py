"""The docs' figures follow from the results, and hide nothing."""

import re
import sys

import hindsight
import pytest
import results
from racing import Entrant
from results import RACES, Record, Result, Row

report = pytest.importorskip("report", reason="needs pytest-benchmark's py-cpuinfo")
publish = pytest.importorskip("publish")


def record(race, case, ours, **peers):
    seconds = {"ours": ours, **peers}
    return Record("passed", results=[Result(race, case, seconds, dict.fromkeys(seconds, 0), 15)])


@pytest.fixture
def regions(tmp_path):
    records = {
        "a": record("more classes", "narrow", 1, lbfgs=2, sag=50),
        "b": record("more classes", "wide", 1, lbfgs=8),
        "c": record("more classes", "hard", 1),
        "d": record("busy", "crowded", 3, alone=2),
        "e": record("two classes", "easy", 1, lbfgs=5),
        "f": Record("passed", rows=[Row("memory", {"MB": "500"}, "It takes 500 MB.")]),
        "stuck": Record(results.STARTED),
    }
    results.save(records, tmp_path / "results.json")
    assert results.load(tmp_path / "results.json") == records
    report.draw(records, tmp_path / "chart.png")
    return {name: text.replace(report.TIMES, "x") for name, text in report.regions(records).items()}


def test_a_case_that_no_peer_finishes_is_shown_but_not_in_the_mean(regions):
    assert "| 2 of 3 | **4x** | 2x | mean 20x, worst 4x: **missed** |" in regions["speed-ups"]
    assert "| hard | 1 s | none finished in 15 s" in regions["more classes"]


def test_misses_and_missing_cases_are_listed(regions):
    assert re.findall(r"narrow|wide|hard|crowded|easy", regions["shortfalls"]) == [
        "narrow",
        "crowded",
    ]
    assert "worst 2x: met" in regions["speed-ups"]
    assert "| 1.5x | worst 1.3x: **missed** |" in regions["costs"]
    assert "500 MB" in regions["other misses"] and "`stuck`" in regions["provenance"]


def test_only_marked_regions_are_rewritten():
    page = "Before\n<!-- generated: a -->\nold\n<!-- end -->\nAfter\n"
    assert publish.fill(page, {"a": "new"}) == page.replace("old", "\nnew\n")
    assert "old" not in publish.fill(page, {})


def test_every_race_has_its_place_in_the_docs():
    text = "".join((publish.ROOT / page).read_text("utf-8") for page in publish.PAGES)
    assert set(RACES) <= {match[2] for match in publish.REGION.finditer(text)}


@pytest.mark.skipif(sys.platform != "linux", reason="the search forks")
def test_the_search_finds_the_loosest_tol_and_drops_peers_that_fail(monkeypatch, tmp_path):
    monkeypatch.setattr(hindsight, "SETTINGS", tmp_path / "settings.json")
    peers = {
        "steady": lambda tol, _: Entrant(lambda: tol / 40),
        "wrong": lambda tol, _: Entrant(lambda: 1.0),
        "endless": lambda tol, _: Entrant(lambda: sum(range(10**15))),
    }
    hindsight.search("case", peers, error_of=float)
    found = hindsight.stored()["case"]
    assert list(found) == ["steady"] and found["steady"]["tol"] == 3e-5
