import pytest
from racing import UNFINISHED, Result

report = pytest.importorskip("report", reason="needs pytest-benchmark's py-cpuinfo")


def test_a_case_that_no_peer_finishes_is_shown_but_not_in_the_mean(monkeypatch, tmp_path):
    monkeypatch.setattr(report, "machine", str)
    peers = {"a": {"lbfgs": 2.0}, "b": {"lbfgs": 8.0}, "c": {UNFINISHED: 600.0}}
    cases = [Result("fit", name, 1.0, 0.0, times) for name, times in peers.items()]
    text = "\n".join(report.table(cases))
    assert "geometric mean 4.00" in text and ">600.00" in text and "(not in the mean)" in text
    assert "no case counts" in "\n".join(report.table(cases[2:]))
    report.draw(cases[2:], tmp_path / "chart.png")
