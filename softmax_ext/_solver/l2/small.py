"""An L2 penalty on so little data that choosing how to take a step costs more than the step."""

from collections.abc import Generator

from ..._compiled import FLOAT64
from ..._data.dense import dot
from ..basis import AS_GIVEN
from ..costs import SMALL
from ..newton import Iterate, gap_by_gradient
from ..objective import Objective
from ..point import Point
from ..preconditioners import Whole
from ..proof.certificate import Certificate
from ..steps import ROUNDING, Step, line_search

MOST_STEPS = 20
POOR = 0.3  # the share of its promised gain below which a step needs a tether


def exact_steps(objective: Objective, point: Point, tol: float) -> Generator[Iterate, None, Point]:
    """Newton's own steps, for as long as they go well. Returns where `minimise` should go on."""
    hessian = Whole(objective, FLOAT64, exact=True)
    if hessian.cost > SMALL or objective.basis is not AS_GIVEN or objective.design.pools.several:
        return point
    certificate = Certificate(objective, tol)
    if not certificate.penalty_suffices:
        return point
    for _ in range(MOST_STEPS):
        hessian.build(point)
        direction = -hessian.inverse(None)(point.gradient)
        slope = dot(point.gradient, direction)
        step = Step(direction, slope, -slope / 2, False)
        if (moved := line_search(objective, point, step, 16)) is None:
            break
        kept, point = step.kept(point, moved), moved
        gap = gap_by_gradient(certificate, point, tol * point.value)
        yield Iterate(point.theta, point.value, gap)
        if kept < POOR or step.gain < ROUNDING * point.value:
            break
    return point
