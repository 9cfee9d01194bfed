"""Sharing tasks out, and rehearsing that for more cores."""

import pytest
from numpy.testing import assert_array_equal
from oracles import blobs

import softmax_ext as sx
from softmax_ext._compiled import threads


def test_a_rehearsal_cuts_work_for_its_cores_and_changes_no_bit():
    X, y = blobs(8000, 60, 5, spread=0.2)
    expected, count = sx.SoftmaxRegression().fit(X, y).coef_, threads.count()
    threads.rehearse(16)
    try:
        assert threads.count() == 16
        assert_array_equal(sx.SoftmaxRegression().fit(X, y).coef_, expected)
    finally:
        threads.rehearse(0)
    assert threads.count() == count


def test_a_rehearsal_refuses_more_cores_than_it_can_follow():
    with pytest.raises(ValueError, match="n_cores is 5000"):
        threads.rehearse(5000)


@pytest.mark.skipif(not sx.config()["openmp"], reason="a single-threaded build")
def test_every_task_runs_with_threads_to_spare_or_fewer_than_asked_for(python):
    """Nine threads also crowd a small machine, so that their number falls along the way."""
    code = """
        import numpy as np, scipy.special, softmax_ext as sx
        x = np.random.default_rng(0).standard_normal((4000, 1000))
        expected = scipy.special.softmax(x, 1)
        for n_rows in [4000, 50, 400, 70, 4000, 1]:
            np.testing.assert_allclose(sx.softmax(x[:n_rows]), expected[:n_rows])
        print(sx.config()["threads"])
    """
    assert python(code, OMP_NUM_THREADS="9") == "9\n"
    assert python(code, OMP_NUM_THREADS="9", OMP_THREAD_LIMIT="2") == "9\n"
