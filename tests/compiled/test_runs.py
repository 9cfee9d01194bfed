from itertools import pairwise

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

from softmax_ext._arrays.rows import rows_of
from softmax_ext._compiled import FLOAT64, algebra

pytestmark = pytest.mark.every_tier


@pytest.mark.parametrize(
    "hold", [np.asarray, np.asfortranarray, np.float32, scipy.sparse.csr_array]
)
@pytest.mark.parametrize(("n_features", "n_factors"), [(1, 1), (7, 4), (8, 7), (41, 2)])
def test_run_sums_are_the_products_of_each_run(hold, n_features, n_factors):
    rng = np.random.default_rng(0)
    X, factors = rng.integers(-9, 9, (900, n_features)) / 4, rng.normal(size=(700, n_factors))
    chosen, bounds = rng.permutation(900)[:700], np.r_[0, 0, 1:40, 100, 100, 133, 699, 700, 700]
    rows = rows_of(hold(X))._replace(chosen=chosen, shift=np.full(n_features, 3.0), sparse=False)
    design = np.c_[X[chosen] - 3, np.ones(700)]
    expected = [factors[a:b].T @ design[a:b] for a, b in pairwise(bounds)]
    assert_allclose(algebra[FLOAT64].run_sums(rows, factors, bounds), expected, atol=1e-11)
