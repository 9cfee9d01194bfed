"""Tries values of C for each l1_ratio, and keeps the trials of the ratio that leads."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from .._solver import Solution
from .grid import AutoGrid
from .headroom import Headroom
from .paths import Paths
from .trials import Trial, best_of, improving_end, reaches, within_one_error


@dataclass
class Search:
    paths_at: Callable[[float], Paths]  # of an l1_ratio
    judge: Callable[[float, float, list[Solution]], Trial]  # of C, l1_ratio and their fits
    given: np.ndarray | None  # the values of C, unless they are automatic
    n_tested: int  # rows, over all folds
    by_loss: bool  # whether the score is the cross-entropy
    one_error: bool  # whether to choose by the one-standard-error rule

    # These are the leader's.
    trials: list[Trial] = field(default_factory=list, init=False)
    l1_ratio: float = field(init=False)
    short_end: str | None = field(default=None, init=False)  # of a given grid that ends too soon

    def run(self, l1_ratios: list[float]) -> Iterator[Trial]:
        """Yields the best trial so far after each C."""
        for l1_ratio in l1_ratios:
            yield from self._sweep(l1_ratio)

    def _sweep(self, l1_ratio: float) -> Iterator[Trial]:
        paths, trials = self.paths_at(l1_ratio), list[Trial]()
        Cs: Iterable[float]
        if self.given is None:
            Cs = AutoGrid(
                paths.whole, l1_ratio, trials, self.n_tested, self.by_loss, self.one_error
            )
        else:
            Cs = np.unique(self.given).tolist()
        for C in Cs:
            trials.append(self.judge(C, l1_ratio, paths.fit(C)))
            if not self.trials or not reaches(best_of(self.trials).score, trials[-1].score):
                self.l1_ratio, self.trials, self.short_end = l1_ratio, trials, None
            yield best_of(self.trials)
        if self.given is not None and self.trials is trials:
            self.short_end = self._short_end(paths)

    def _short_end(self, paths: Paths) -> str | None:
        """The end of the grid that has the best score, if there is more to gain beyond it."""
        end = improving_end(self.trials)
        if end == "smallest":
            no_model = Headroom(paths.whole.problem, self.l1_ratio).first_C()
            if no_model >= self.trials[0].C:
                return None  # there is nothing left to shrink
        return end

    def chosen(self) -> Trial:
        return within_one_error(self.trials) if self.one_error else best_of(self.trials)

    def findings(self) -> dict[str, object]:
        """As fitted attributes. A given C that has not been tried gets NaN."""
        by_C, chosen = {trial.C: trial for trial in self.trials}, self.chosen()
        Cs = np.array(sorted(by_C)) if self.given is None else self.given
        scores = np.full((len(chosen.scores), len(Cs)), np.nan)
        coef_path = np.full((len(Cs), *chosen.solution.model()[0].shape), np.nan)
        for i, C in enumerate(Cs):
            if trial := by_C.get(C):
                scores[:, i], coef_path[i] = trial.scores, trial.solution.model()[0]
        path = {"Cs_": Cs, "scores_": scores, "coef_path_": coef_path}
        return {"C_": chosen.C, "l1_ratio_": self.l1_ratio, **path}
