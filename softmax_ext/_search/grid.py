"""The values of Cs="auto", each chosen in the light of those before it.

They lie on a lattice in log C that starts from the data's own first value, so other units of X or
of the weights only put a factor on all of them. The way up follows the test rows' cross-entropy,
whatever the score: accuracy and its like can stay flat for decades before they rise.

The constants were set on 280 problems, most of them generated, against grids of 6 values a decade.
"""

import math
import operator
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise

from .headroom import SLIGHT, Headroom
from .paths import Path
from .trials import Trial, one_error_floor, within_one_error

DECADE = 16  # places on the lattice for each factor of 10 in C, under an L2 penalty
SHORTEST, LONGEST = DECADE // 2, 2 * DECADE  # strides on the way up
PAST = DECADE // 4  # how far beyond the likely turn to aim
LAST_PLACE, MOST_TRIALS = 40 * DECADE, 60
CLEAR = 0.01  # a share of the loss that no plateau gains in one stride
ENOUGH = 2e-3  # the share of the score that another C must have some hope of gaining
# Separable classes end at this share of the test rows' loss, or its square of the objective.
PERFECT = 1e-6
WARY = 0.3  # by how much a curve may bend more than its points show, for each decade between them
ASTRAY = 0.1  # and the share of that distance by which its peak may be misplaced
# A score that counts rows wanders, by up to this share of itself in a decade, over √rows. So does
# the loss under an L1 penalty, whose path has a corner wherever a coefficient enters.
WANDER, L1_WANDER = 0.4, 0.15


class AutoGrid:
    """Yields values of C. The caller appends each one's trial to `trials` before the next."""

    def __init__(
        self,
        whole: Path,
        l1_ratio: float,
        trials: list[Trial],
        n_tested: int,
        by_loss: bool,
        one_error: bool,
    ) -> None:
        self.one_error = one_error
        self.whole, self.l1_ratio, self.trials, self.by_loss = whole, l1_ratio, trials, by_loss
        self.wander = (L1_WANDER * l1_ratio if by_loss else WANDER) / math.sqrt(n_tested * DECADE)
        self.origin = Headroom(whole.problem, l1_ratio)
        self.first_C = self.origin.first_C()
        # C goes with the square of X's unit under L2, but with the unit itself under L1.
        self.pitch = (1 - l1_ratio / 2) / DECADE
        self.tried: dict[int, Trial] = {}  # by place, in ascending order
        self._top_headroom: tuple[int, Headroom] | None = None
        self._least_loss: float | None = None

    def __iter__(self) -> Iterator[float]:
        while (place := self._next()) is not None:
            yield self.first_C * 10 ** (place * self.pitch)
            self.tried = dict(sorted([*self.tried.items(), (place, self.trials[-1])]))

    def _next(self) -> int | None:
        place = self._next_for_best() if len(self.tried) < MOST_TRIALS else None
        return self._next_at_floor() if place is None and self.one_error else place

    def _next_for_best(self) -> int | None:
        if len(self.tried) < 3:
            return len(self.tried) * LONGEST
        choices = [self._next_up, self._next_down, self._next_between]
        if self._peak_of_top() < max(self.tried) - PAST and self._overfits():
            choices.reverse()  # a larger C costs the most, and may turn out not to be needed
        return next((place for choose in choices if (place := choose()) is not None), None)

    def _next_up(self) -> int | None:
        """A place above all those tried, unless the score has turned or levelled off."""
        place, (first, *_, before, top) = max(self.tried), self.tried.values()
        fitted = top.solution.objectives[-1] <= PERFECT**2 * self.origin.loss
        if place >= LAST_PLACE or fitted or top.loss <= PERFECT * first.loss:
            return None
        onward = round(min(max(self._peak_of_top() + PAST, place + SHORTEST), place + LONGEST))
        gain = 1 - top.loss / before.loss
        if gain > CLEAR:
            return onward
        held = self._is_held()
        # Columns in small units enter long after the rest, and no C on the way changes anything.
        if entry := self._headroom().next_entry(top.C, self.origin, self._row_mass):
            beyond = round(math.log10(entry / self.first_C) / self.pitch) + DECADE
            return onward if held else min(max(beyond, onward), LAST_PLACE)
        if self._score_may_rise():
            return place + LONGEST if held or self._left_to_gain() > SLIGHT else None
        if held:
            return onward if gain > SLIGHT / 3 else None
        # A plateau ends the search only if all that is left could not make up for the lag.
        behind = top.loss / min(trial.loss for trial in self.trials) - 1
        return onward if gain > 3 * SLIGHT or self._left_to_gain() > behind + SLIGHT else None

    @property
    def _top(self) -> Trial:
        return self.tried[max(self.tried)]

    def _headroom(self) -> Headroom:
        """At the largest C."""
        if self._top_headroom is None or self._top_headroom[0] != max(self.tried):
            model = self._top.solution.model()
            self._top_headroom = max(self.tried), Headroom(self.whole.problem, self.l1_ratio, model)
        return self._top_headroom[1]

    def _peak_of_top(self) -> float:
        """Where the losses of the three largest Cs say that the turn is."""
        places = list(self.tried)[-3:]
        heights = [_height(self.tried[place].loss) for place in places]
        bend = _bend(places, heights)
        return _peak(places[1:], heights[1:], bend) if bend > 0 else math.inf

    def _overfits(self) -> bool:
        return bool(self._headroom().loss < self._top.loss * self.whole.masses.sum() / 2)

    def _is_held(self) -> bool:
        """Whether the penalty is at work at the largest C, or the model there plainly overfits.

        A loss that has stopped falling has then turned. Otherwise it may be on a mere plateau.
        """
        here = self._headroom()
        penalty = self._top.solution.objectives[-1] - here.loss
        by_chance = (
            3 * len(here.curvatures) * self._row_mass
        )  # what a few columns of noise could have
        return self._overfits() or penalty > max(CLEAR * here.loss, by_chance)

    def _score_may_rise(self) -> bool:
        """Whether a score other than the loss is still too near its best to have turned."""
        places, heights = self._curve()
        recent = places[-1] - places[heights.index(max(heights))] < 2 * LONGEST
        near = heights[-1] >= max(heights) - 2 * self.wander * math.sqrt(DECADE)
        return not self.by_loss and recent and near

    def _left_to_gain(self) -> float:
        """The share of the training loss that the penalty keeps. Test rows would gain less."""
        if self._least_loss is None:
            self._least_loss = self._headroom().least_loss(self._top.C)
        return 1 - self._least_loss / self._headroom().loss

    @cached_property
    def _row_mass(self) -> float:
        """The weight of a row, as chance sees it."""
        weights = self.whole.data.weights_in_use
        return float((weights * (weights / weights.sum())).sum())

    def _next_down(self) -> int | None:
        """Where the first C is best, look on both sides of it, and on down while that gains."""
        places, heights = self._curve()
        if heights[0] < max(heights):
            return None
        if places[1] - places[0] > DECADE:
            return places[0] + DECADE
        gains = heights[0] - heights[1] > SLIGHT
        return places[0] - DECADE if gains and places[0] > -LONGEST else None

    def _next_between(self) -> int | None:
        """The place with the best hope of beating the best score, if any has enough."""
        places, heights = self._curve()
        best_hope, best_place = max(heights) + ENOUGH, None
        for i, (low, high) in enumerate(pairwise(places)):
            if (width := high - low) < 2:
                continue
            hope, peak = _hope_between(places, heights, i)
            hope += max(self.wander * math.sqrt(width) - SLIGHT, 0)
            if hope > best_hope:
                margin = math.ceil(width / 5)  # a place beside an old one would show little
                best_hope, best_place = hope, min(max(round(peak), low + margin), high - margin)
        return best_place

    def _next_at_floor(self) -> int | None:
        """Close in on where the score first comes within one standard error of its best."""
        places, chosen = list(self.tried), within_one_error(self.trials)
        i = [trial.C for trial in self.tried.values()].index(chosen.C)
        if i == 0 or (width := places[i] - places[i - 1]) < 2:
            return None
        rise = chosen.score - self.tried[places[i - 1]].score
        back = round(width * (chosen.score - one_error_floor(self.trials)) / rise)
        margin = math.ceil(width / 4)  # on a bent curve, the chord errs to the same side each time
        return places[i] - min(max(back, margin), width - margin)

    def _curve(self) -> tuple[list[int], list[float]]:
        """The places in order, and their scores, in units that make a difference a share."""
        places, scores = list(self.tried), [trial.score for trial in self.tried.values()]
        if self.by_loss:
            return places, [_height(-score) for score in scores]
        unit = abs(max(scores)) or 1.0
        return places, [score / unit for score in scores]


def _hope_between(places: list[int], heights: list[float], i: int) -> tuple[float, float]:
    """How high a smooth curve may rise between points i and i + 1, and where."""
    (low, high), ends, width = places[i : i + 2], heights[i : i + 2], places[i + 1] - places[i]
    # The point on each side shows a bend, and the nearer of them counts for more.
    triples = [slice(j, j + 3) for j in (i - 1, i) if 0 <= j < len(places) - 2]
    weights = [(places[t][2] - places[t][0]) ** -1.5 for t in triples]
    bends = (_bend(places[t], heights[t]) for t in triples)
    bend = sum(map(operator.mul, bends, weights)) / sum(weights)
    bend = max(bend * (1 + WARY * width / DECADE), 1e-300)
    peak = min(max(_peak((low, high), ends, bend), low), high)
    hope = ends[0] + (peak - low) * ((ends[1] - ends[0]) / width + bend * (high - peak))
    hope += bend * (ASTRAY * width) ** 2
    if width > DECADE and max(ends) >= max(heights[max(i - 1, 0) : i + 3]):
        # Beside a summit, points so far apart can hide a peak that no parabola shows.
        hope = max(hope, max(ends) + abs(ends[1] - ends[0]) / 2)
    return hope, peak


def _height(loss: float) -> float:
    """The logarithm of a loss is nearer to a parabola than the loss is."""
    return -math.log(max(loss, 1e-300))


def _bend(x: Sequence[int], y: Sequence[float]) -> float:
    """The b of the parabola a - b (x - c)² through three points."""
    return ((y[1] - y[0]) / (x[1] - x[0]) - (y[2] - y[1]) / (x[2] - x[1])) / (x[2] - x[0])


def _peak(x: Sequence[int], y: Sequence[float], bend: float) -> float:
    """The c of the parabola with this b through two points."""
    return (x[0] + x[1]) / 2 + (y[1] - y[0]) / (x[1] - x[0]) / (2 * bend)
