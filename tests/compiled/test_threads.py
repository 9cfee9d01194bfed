"""Rehearsals for more cores."""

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
