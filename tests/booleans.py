"""Boolean arrays as other libraries make them."""

import numpy as np


def with_loud_trues(mask):
    """The same booleans, with True stored as 255, as Pillow does, or as any other byte but 0."""
    stored = np.resize(np.uint8([255, 1, 128, 2, 255]), mask.shape)
    return np.where(mask, stored, np.uint8(0)).view(bool)
