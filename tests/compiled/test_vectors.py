import numpy as np
import pytest

from softmax_ext._compiled import FLOAT64, vectors

pytestmark = pytest.mark.every_tier

GOOD = np.ones((4, 3))


@pytest.mark.parametrize(
    "bad", [GOOD[:3], GOOD.astype("f4"), np.asfortranarray(GOOD), np.ones((4, 6))[:, ::2]]
)
def test_arithmetic_refuses_arrays_that_do_not_line_up(bad):
    kernels = vectors[FLOAT64]
    with pytest.raises(ValueError, match="one type, shape and order"):
        kernels.dot(GOOD, bad)
    with pytest.raises(ValueError, match="one type, shape and order"):
        kernels.combine(1, GOOD, 1, bad, np.empty_like(GOOD))
    with pytest.raises(ValueError, match="one type, shape and order"):
        kernels.combine(1, GOOD, 1, GOOD, bad)


def test_each_line_needs_a_factor():
    with pytest.raises(ValueError, match="a factor for each line"):
        vectors[FLOAT64].scale_lines(GOOD, np.ones(3))
