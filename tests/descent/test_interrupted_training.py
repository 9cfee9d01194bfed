"""Wherever Ctrl-C lands in gradient training, the model is left in a whole state."""

import contextlib
import copy
import itertools
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from oracles import blobs, word_counts

import softmax_ext as sx

PACKAGE = str(Path(sx.__file__).parent)


def state(model):
    return repr([np.ravel(part).tolist() for part in (model.coef_, model.intercept_)])


def interrupted_copies(model, call):
    """A copy of the model for each line of the package that call(model) runs, stopped there."""
    for stop in itertools.count():
        lines, twin, tracer = itertools.count(), copy.deepcopy(model), sys.gettrace()

        def trace(frame, event, _, lines=lines, stop=stop):
            if event == "line" and next(lines) == stop:
                raise KeyboardInterrupt
            return trace if frame.f_code.co_filename.startswith(PACKAGE) else None

        # An interrupt on the way out of np.errstate would otherwise change later tests.
        with np.errstate(), contextlib.suppress(KeyboardInterrupt):
            sys.settrace(trace)
            try:
                call(twin)
                return
            finally:
                sys.settrace(tracer)
        yield twin


@pytest.mark.parametrize("rate", [0.1, "auto"])
@pytest.mark.parametrize("validates", [False, True])
def test_fit_leaves_the_previous_fit_or_a_whole_epoch(rate, validates):
    X, y = blobs(20, 2)
    extras = {"X_val": X, "y_val": y} if validates else {}
    model = sx.SoftmaxSGD(rate, epochs=3, batch_size=8, optimizer="adam", random_state=0)
    model.fit(*blobs(20, 4, 2))
    epochs, n_iters = {}, set()
    copy.deepcopy(model).fit(
        X, y, callback=lambda seen: epochs.update({state(seen): seen.n_iter_}), **extras
    )
    for twin in interrupted_copies(model, lambda twin: twin.fit(X, y, **extras)):
        if twin.n_features_in_ == 4:
            assert state(twin) == state(model) and len(twin.classes_) == 2
            continue
        n_iters.add(twin.n_iter_)
        assert twin.n_iter_ == len(twin.history_["loss"])
        # With validation data, the best epoch so far is kept.
        kept = twin.history_["val_loss"].argmin() + 1 if validates else twin.n_iter_
        assert epochs[state(twin)] == kept
    assert 3 in n_iters and 0 not in n_iters


@pytest.mark.parametrize("options", [{}, {"learning_rate": 0.1}, {"optimizer": "adam"}])
@pytest.mark.parametrize("data", [blobs(20, 2, 4), word_counts(20, 600)], ids=["dense", "csr"])
def test_partial_fit_is_all_or_nothing(options, data):
    model = sx.SoftmaxSGD(batch_size=8, random_state=0, **options).partial_fit(*data, range(4))
    once, twice = (copy.deepcopy(model).partial_fit(*data) for _ in range(2))
    following = {state(model): state(once), state(once): state(twice.partial_fit(*data))}
    for twin in interrupted_copies(model, lambda twin: twin.partial_fit(*data)):
        expected = following[state(twin)]
        assert state(twin.partial_fit(*data)) == expected


@contextlib.contextmanager
def interrupted_after(cpu_seconds):
    if not hasattr(signal, "setitimer"):
        pytest.skip("needs POSIX timers")
    before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_VIRTUAL, cpu_seconds)
            yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


def test_a_signal_in_the_first_epoch_keeps_the_previous_fit():
    model = sx.SoftmaxSGD(0.01, batch_size=1, optimizer="adam", epochs=1).fit(*blobs())
    before = state(model)
    X, y = np.broadcast_to(np.ones(2000), (500_000, 2000)), np.arange(500_000) % 200
    with interrupted_after(0.2):  # of an epoch that would take minutes
        model.fit(X, y)
    assert state(model) == before


def test_a_signal_between_epochs_of_one_kernel_call_keeps_them_all():
    X, y = blobs()
    model = sx.SoftmaxSGD(0.1, epochs=10**8, batch_size=None)
    with interrupted_after(0.1):
        model.fit(X, y)
    expected = sx.SoftmaxSGD(0.1, epochs=model.n_iter_, batch_size=None).fit(X, y)
    assert_array_equal(model.coef_, expected.coef_)
    assert_array_equal(model.history_["loss"], expected.history_["loss"])
