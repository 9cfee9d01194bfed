"""The factors, solves and inverses behind the preconditioners."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_limits

from softmax_ext._compiled import algebra

pytestmark = pytest.mark.every_tier

# Either side of a group of rows, a vector, a tile and a panel.
SIZES = [1, 2, 5, 6, 7, 8, 15, 16, 17, 33, 95, 96, 97, 191, 192, 193, 200, 289, 384, 385, 601]


@pytest.fixture
def kernels(dtype):
    return algebra[np.dtype(dtype)]


def positive_definite(count, size, dtype):
    rows = np.random.default_rng(size).standard_normal((count, 2 * size + 3, size))
    return (rows.mT @ rows / max(size, 1)).astype(dtype)


def upper_only(matrices):
    return np.where(np.tri(matrices.shape[-1], k=-1, dtype=bool), np.nan, matrices)


def factor_strictly(kernels, matrix, jitter=0.0):
    return kernels.factor(matrix[None], None, np.ones((len(matrix), 1), bool), jitter, True)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize(("count", "share_free"), [(1, 1), (1, 0.99), (5, 0.7)])
def test_solves_match_lapack(kernels, dtype, size, count, share_free):
    rng = np.random.default_rng(0)
    matrices = positive_definite(count, size, dtype)
    ridge, right = rng.random((2, size, count)).astype(dtype)
    free = rng.random((size, count)) < share_free
    expected = np.zeros((size, count))
    for k, kept in enumerate(free.T):
        matrix = matrices[k].astype(float) + np.diag(ridge[:, k])
        matrix += 0.25 * np.diag(matrix.diagonal())
        expected[kept, k] = np.linalg.solve(matrix[np.ix_(kept, kept)], right[kept, k])
    factors = kernels.factor(upper_only(matrices), ridge, free, 0.25)
    tolerance = 30 * np.finfo(dtype).eps
    assert_allclose(kernels.solve(factors, free, False, right), expected, atol=tolerance, rtol=0)
    expected -= expected.mean(axis=1, keepdims=True)
    assert_allclose(kernels.solve(factors, free, True, right), expected, atol=tolerance, rtol=0)


@pytest.mark.parametrize("size", [0, *SIZES])
def test_inverses_match_lapack(kernels, dtype, size):
    [matrix] = positive_definite(1, size, dtype)
    inverse = kernels.inverse(upper_only(matrix))
    assert inverse.dtype == dtype
    assert_allclose(inverse, np.linalg.inv(matrix.astype(float)), atol=100 * np.finfo(dtype).eps)
    assert_array_equal(inverse, inverse.T)
    assert_array_equal(kernels.inverse(np.asfortranarray(upper_only(matrix), float)), inverse)


@pytest.mark.parametrize("size", [3, 40, 300])
def test_a_strict_factor_has_a_small_backward_error(kernels, dtype, size):
    """Even with columns in wild units, and a matrix that is all but singular."""
    rng, unit = np.random.default_rng(0), np.finfo(dtype).eps / 2
    rows = rng.standard_normal((size // 2, size)) * np.logspace(-6, 6, size)
    matrix = rows.T @ rows
    matrix = (matrix + 30 * size * unit * np.diag(matrix.diagonal())).astype(dtype)
    upper = np.triu(factor_strictly(kernels, matrix)[0, :, :size]).astype(np.longdouble)
    np.fill_diagonal(upper, 1 / upper.diagonal())
    assert (abs(upper.T @ upper - matrix) <= (size + 3) * unit * (abs(upper.T) @ abs(upper))).all()


@pytest.mark.parametrize("size", [2, 13, 250])
def test_a_negative_jitter_tests_the_smallest_eigenvalue(kernels, dtype, size):
    [matrix] = positive_definite(1, size, dtype)
    scale = matrix.diagonal().astype(float) ** -0.5
    smallest = np.linalg.eigvalsh(scale * matrix * scale[:, None])[0]
    assert factor_strictly(kernels, matrix, -0.99 * smallest) is not None
    assert factor_strictly(kernels, matrix, -1.01 * smallest) is None
    assert factor_strictly(kernels, -np.eye(size, dtype=dtype), -2) is None


@pytest.mark.parametrize("size", [2, 12, 250])
@pytest.mark.parametrize(
    ("where", "value"),
    [((-1, -1), value) for value in (0, -1, np.inf, np.nan)]
    + [((0, 0), 0), ((0, -1), 1e30), ((0, -1), -np.inf), ((0, 1), np.nan)],
)
def test_a_bad_matrix_is_refused_or_mended(kernels, dtype, size, where, value):
    matrices, free = positive_definite(3, size, dtype), np.ones((size, 3), bool)
    matrices[1][where] = value
    assert kernels.factor(matrices, None, free, 0, True) is None
    with pytest.raises(ValueError, match="not positive definite"):
        kernels.inverse(matrices[1])
    right = np.ones((size, 3), dtype)
    solution = kernels.solve(kernels.factor(matrices, None, free, 0), free, False, right)
    assert np.isfinite(solution).all() and (solution.sum(axis=0) > 0).all()


def test_the_bits_are_the_same_on_any_number_of_threads(kernels, dtype):
    """Five blocks are a thread's each on two threads, and are each shared on three."""
    matrices, free = positive_definite(5, 800, dtype), np.ones((800, 5), bool)
    results = []
    for n_threads in (1, 2, 3):
        with threadpool_limits(n_threads, "openmp"):
            factors = kernels.factor(matrices, None, free, 0)
            solution = kernels.solve(factors, free, False, matrices[0, :, :5].copy())
            results.append(solution.tobytes() + kernels.inverse(matrices[0]).tobytes())
    assert len(set(results)) == 1
