"""Pictures of a fitted model. Needs matplotlib: ``pip install "softmax-ext[plot]"``.

Each function takes a model, or a pipeline that ends in one, draws on `ax` or on a new figure,
and returns the Axes. A picture of two panels shares out the room of `ax`, which becomes the upper.
"""

from ._coefficients import coefficients
from ._history import history
from ._path import path

__all__ = ["coefficients", "history", "path"]
