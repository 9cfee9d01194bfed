"""The model to return where there is no optimum: the end of a path of ever weaker ridges.

Newton's method runs off along whichever direction separates the classes first, and that fits new
rows badly. A vanishing ridge tends to the separation with the widest margin.
"""

from collections.abc import Callable, Iterator

import numpy as np

from .newton import Iterate, minimise
from .objective import Objective
from .steps import FIRST_DAMPING

WEAKENING = 30  # from one ridge to the next
LONGEST = 12  # ridges on a path


def ridge_path(ridged: Callable[[float], Objective], theta: np.ndarray) -> Iterator[Iterate]:
    """From the featureless model, the solution at each ridge, with its loss as its value."""
    plain = ridged(1.0)
    variance = plain.given[1].spread(plain.fit_intercept)[1]
    ridge = 1e-3 * plain.mass * float(np.median(variance[variance > 0]))
    # The loss to leave: a small share of the whole, but under half of a row's if it is large.
    spare = min(max(1e-5 * plain.mass, 0.01), 0.5) * plain.mass / plain.data.n_rows
    for stage in range(LONGEST):
        objective = ridged(ridge).untangled()
        point = objective.evaluate(theta, 0 if stage else FIRST_DAMPING)
        for iterate in minimise(objective, point, min(spare / point.value, 0.01)):
            theta = iterate.theta
            yield Iterate(theta, iterate.value - objective.penalty.value(theta[:-1]))
        point = objective.evaluate(theta)
        # A separated row's loss is a fraction of the penalty. A small column may not have begun.
        curvatures = np.outer(variance, point.variances) + 1e-300
        unused = float(((ridge * theta[:-1]) ** 2 / curvatures)[variance > 0].sum())
        if max((point.value - point.loss) / 4, min(unused, point.loss)) < spare:
            return
        ridge /= WEAKENING
