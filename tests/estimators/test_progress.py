"""The progress bar, whatever has become of sys.stderr."""

import io
import sys

import pytest
from oracles import blobs

import softmax_ext as sx
from softmax_ext._estimators import progress


class WriteOnly:
    """As people write to send stderr to a logger."""

    def write(self, text):
        pass


class Terminal(io.StringIO):
    def isatty(self):
        return True


def closed():
    stream = Terminal()
    stream.close()
    return stream


@pytest.fixture(autouse=True)
def every_fit_is_long(monkeypatch):
    monkeypatch.setattr(progress, "DELAY", 0)


@pytest.mark.parametrize("kind", [sx.SoftmaxSGD, sx.SoftmaxRegression, sx.SoftmaxRegressionCV])
@pytest.mark.parametrize("verbose", [None, True])
@pytest.mark.parametrize("stream", [None, WriteOnly(), closed()], ids=["None", "stub", "closed"])
def test_no_stderr_breaks_a_fit(kind, verbose, stream, monkeypatch):
    X, y = blobs(spread=2)
    monkeypatch.setattr(sys, "stderr", stream)
    assert kind(verbose=verbose).fit(X, y).score(X, y) > 0.9


def test_stderr_may_be_closed_during_a_fit(monkeypatch):
    monkeypatch.setattr(sys, "stderr", Terminal())
    model = sx.SoftmaxSGD(epochs=3).fit(*blobs(), callback=lambda _: sys.stderr.close())
    assert model.n_iter_ == 3


def test_a_bar_appears_in_a_terminal_or_when_asked_for(monkeypatch):
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    for stream, verbose in [(Terminal(), None), (io.StringIO(), True), (io.StringIO(), None)]:
        monkeypatch.setattr(sys, "stderr", stream)
        sx.SoftmaxSGD(epochs=3, verbose=verbose).fit(*blobs())
        assert ("3/3" in stream.getvalue()) == (stream.isatty() or bool(verbose))
