"""From the user's X, through any pipeline, to the model's columns and their names."""

import copy
import numbers
import re
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

from .._arrays.frames import Matrix
from .._arrays.rows import Rows
from .._estimators.pipelines import final_model, known_names, steps_of
from .wording import listed

Choice: TypeAlias = str | int | Iterable[str | int]  # of terms, by name or position


class Features:
    """A fitted model's columns: how to make them of X, and how to find them by name.

    It copies the model and the steps before it, so that fitting those again changes nothing.
    """

    def __init__(self, model: object) -> None:
        self.model = copy.copy(final_model(model))
        self.steps = steps = copy.deepcopy(steps_of(model)[:-1])
        self.inputs = list(getattr(steps[0], "feature_names_in_", [])) if steps else []
        names = known_names(model)
        numbered = (f"x{j}" for j in range(self.model.coef_.shape[-1]))
        self.names = list(map(str, numbered if names is None else names))

    def rows(self, X: Matrix) -> Rows:
        for step in self.steps:
            X = step.transform(X)
        return self.model._rows(X)._replace(sparse=False)

    def places(self, choice: Choice, names: Sequence[str], argument: str) -> list[int]:
        """Among `names`. A column of the pipeline's input stands for those that encode it."""
        places = [j for item in as_list(choice) for j in self._find(item, names, argument)]
        if not places:
            raise ValueError(f"{argument} is empty; give names or positions")
        return list(dict.fromkeys(places))

    def _find(self, item: object, names: Sequence[str], argument: str) -> list[int]:
        if isinstance(item, str):
            found = [j for j, name in enumerate(names) if name == item]
            if len(found) > 1:
                raise ValueError(f"{argument} has {item!r}, which names {found}; give a position")
            if found := found or [j for j, name in enumerate(names) if self._source(name) == item]:
                return found
        elif isinstance(item, bool) or not isinstance(item, numbers.Integral):
            raise TypeError(f"{argument} must hold names or positions, not {item!r}")
        elif -len(names) <= int(item) < len(names):
            return [int(item) % len(names)]
        raise ValueError(
            f"{argument} has {item!r}, which is not the name or position of one of these "
            f"{len(names)}: {listed(names)}"
        )

    def _source(self, name: str) -> str | None:
        """The input behind a name that scikit-learn made, as in "step__input_category"."""
        found = (each for each in self.inputs if re.search(f"(^|__){re.escape(each)}(_|$)", name))
        return max(found, key=len, default=None)


def as_list(choice: Any) -> list[Any]:
    several = isinstance(choice, Iterable) and not isinstance(choice, str)
    return list(choice) if several else [choice]
