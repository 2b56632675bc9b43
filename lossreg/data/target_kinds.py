"""What a kind of target says about its own folds, size and scores."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, final

import numpy as np
from numpy.typing import NDArray

from lossreg.arrays import Indices, Table, Vector
from lossreg.data.concordance import concordance
from lossreg.data.strata import Strata
from lossreg.data.times import EVENT

# From y, the weights and a row of predictions for each model, to their scores. Higher is better.
Scorer = Callable[[Table, Vector, Table], Vector]

_RARE = 10  # A level with fewer rows cannot be in each of the default number of folds.


@dataclass(frozen=True)
class TargetKind:
    """Numbers or labels, of which each row is one observation with a loss of its own."""

    couples_rows: ClassVar[bool] = False  # If so, no row has a loss apart from the others.
    ignores_shift: ClassVar[bool] = False  # If so, only differences of fitted values matter.
    has_thresholds: ClassVar[bool] = False  # If so, they stand in for the intercept.
    needs_every_class: ClassVar[bool] = True  # Among the rows that are fitted.
    shares_offset: ClassVar[bool] = False  # If so, one column of offsets serves all outputs.
    scores: ClassVar[Mapping[str, Scorer]] = {}  # Those that only this kind has, by name.
    observation_name: ClassVar[str | None] = None  # What ``size`` counts, unless that is rows.
    weights_may_be_trials: ClassVar[bool] = True  # False if they are trials times other weights.
    weights_are_trials: ClassVar[bool] = False  # True if they are known to be.

    baselines: Strata | None = None  # Of times to an event: the strata that have a hazard each.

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
class Shares(TargetKind):
    """Shares whose trials were given in y."""

    weights_are_trials = True


@final
@dataclass(frozen=True)
class WeightedShares(TargetKind):
    """Shares whose trials were given in y, with sample weights besides."""

    weights_may_be_trials = False


@final
@dataclass(frozen=True)
class RepeatedNumbers(TargetKind):
    """One column of numbers, which stands once for each output."""

    shares_offset = True


@final
@dataclass(frozen=True)
class OrderedLevels(TargetKind):
    """y is each row's place among the classes, which are in order."""

    ignores_shift = True
    has_thresholds = True
    needs_every_class = False

    def fold_labels(self, labels: NDArray[Any]) -> NDArray[Any]:
        """A rare level is dealt out together with the commonest."""
        distinct, place, counts = np.unique(labels, return_inverse=True, return_counts=True)
        return distinct[np.where(counts[place] < _RARE, counts.argmax(), place)]

    def lack(self, y: Table) -> str | None:
        return "only one level of y" if y.min() == y.max() else None


@final
@dataclass(frozen=True)
class TimesToEvent(TargetKind):
    """y has the columns that ``times.py`` names."""

    couples_rows = True
    ignores_shift = True
    scores: ClassVar[Mapping[str, Scorer]] = {"concordance": concordance}
    observation_name = "events"

    def size(self, y: Table, weight: Vector) -> float:
        return float(weight @ y[:, EVENT])

    def strata(self, y: Table) -> Indices:
        return y[:, EVENT].astype(np.intp)

    def can_stratify(self, y: Table, folds: Any) -> bool:
        return bool(np.bincount(self.strata(y), minlength=2).min() >= folds)

    def fold_labels(self, labels: NDArray[Any]) -> NDArray[Any]:
        return labels[:, EVENT]

    def lack(self, y: Table) -> str | None:
        return None if y[:, EVENT].any() else "no events"

    def require_scoring(self, scoring: Any) -> None:
        if scoring not in (None, *self.scores):
            raise ValueError(f"For Cox(), scoring must be None or 'concordance', not {scoring!r}.")


ROW_BY_ROW = TargetKind()
