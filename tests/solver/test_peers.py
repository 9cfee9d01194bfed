"""glmnet and adelie find the same coefficients. peer_answers.py says how they were asked."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from peer_answers import ANSWERS, CASES

import softmax_ext as sx


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_a_peer_agrees(case):
    X, table, weights, offset = case.data()
    model = sx.SoftmaxRegression(tol=1e-10, **case.parameters)
    model.fit(X, table, weights, offset=offset.squeeze() if case.has("offset") else None)
    expected, free = np.array(json.loads(ANSWERS.read_text())[case.name]), model.penalty_factor == 0
    if len(expected) > 1:  # a constant on an unpenalised column changes nothing
        expected[:, free] -= expected[:, free].mean(axis=0)
    assert_allclose(model.coef_, expected, atol=1e-5)
    assert_array_equal(model.coef_ == 0, expected == 0)
