"""The classic exercise's data."""

import numpy as np

X = np.array(
    [[1, 2, 1, 1], [2, 1, 3, 2], [3, 1, 3, 4], [4, 1, 5, 5],
     [1, 7, 5, 5], [1, 2, 5, 6], [1, 6, 6, 6], [1, 7, 7, 7]],
    float,
)  # fmt: skip
y = np.array([2, 2, 2, 1, 1, 1, 0, 0])
