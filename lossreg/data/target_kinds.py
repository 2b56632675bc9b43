"""What a kind of target says about its own folds, size and scores."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, final

import numpy as np
from numpy.typing import NDArray

from lossreg.arrays import Indices, Table, Vector
from lossreg.data.concordance import concordance

# From y, the weights and a row of predictions for each model, to their scores. Higher is better.
Scorer = Callable[[Table, Vector, Table], Vector]


@dataclass(frozen=True)
class TargetKind:
    """Numbers or labels, of which each row is one observation with a loss of its own."""

    couples_rows: ClassVar[bool] = False  # If so, no row has a loss apart from the others.
    ignores_shift: ClassVar[bool] = False  # If so, only differences of fitted values matter.
    scores: ClassVar[Mapping[str, Scorer]] = {}  # Those that only this kind has, by name.
    observation_name: ClassVar[str | None] = None  # What ``size`` counts, unless that is rows.
    separation: ClassVar[str | None] = None  # Its own words for why a loss falls for ever.

    def size(self, y: Table, weight: Vector) -> float:
        """The number of observations, as a criterion counts them."""
        return float(weight.sum())

    def strata(self, y: Table) -> Indices | None:
        """The sets of rows, apart from classes, that each fold should have its share of."""
        return None

    def can_stratify(self, y: Table, folds: Any) -> bool:
        """Whether there are ``strata``, and each has a row for each of so many folds."""
        return False

    def fold_labels(self, labels: NDArray[Any]) -> NDArray[Any]:
        """What a splitter is given as y."""
        return labels

    def lack(self, y: Table) -> str | None:
        """What keeps these rows from being fitted, or None if nothing does."""
        return None

    def require_scoring(self, scoring: Any) -> None:
        """Raise if a score belongs to another kind of target."""
        if isinstance(scoring, str) and scoring in TimesToEvent.scores:
            raise ValueError(f"scoring={scoring!r} needs the loss Cox().")


@final
@dataclass(frozen=True)
class TimesToEvent(TargetKind):
    """y has two columns: the time, and 1 for an event or 0 for censoring."""

    couples_rows = True
    ignores_shift = True
    scores: ClassVar[Mapping[str, Scorer]] = {"concordance": concordance}
    observation_name = "events"
    separation = (
        "the partial likelihood is monotone, since the events are separable from the rows at risk"
    )

    def size(self, y: Table, weight: Vector) -> float:
        return float(weight @ y[:, 1])

    def strata(self, y: Table) -> Indices:
        return y[:, 1].astype(np.intp)

    def can_stratify(self, y: Table, folds: Any) -> bool:
        return bool(np.bincount(self.strata(y), minlength=2).min() >= folds)

    def fold_labels(self, labels: NDArray[Any]) -> NDArray[Any]:
        return labels[:, 1]

    def lack(self, y: Table) -> str | None:
        return None if y[:, 1].any() else "no events"

    def require_scoring(self, scoring: Any) -> None:
        if scoring not in (None, *self.scores):
            raise ValueError(f"For Cox(), scoring must be None or 'concordance', not {scoring!r}.")


ROW_BY_ROW = TargetKind()
