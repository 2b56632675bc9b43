"""The folds' models at one choice: what they predict for the rows that they left out, and CV+.

With R[i] the absolute error of held-out row i, and m[i] the prediction at a new x of the model that
left it out, the CV+ interval (Barber, Candès, Ramdas and Tibshirani, 2021) ends at the k-th least
of ``m + R`` and at the k-th greatest of ``m - R``. Of n rows, k is ``level * (n + 1)``, rounded up.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lossreg.arrays import Indices, Table, Vector, read_only
from lossreg.results.linear_model import LinearModel

_ROUNDING = 1e-12  # 0.55 * 100 must not be rounded up to 56.
_BISECTIONS = 64


class FoldModel(NamedTuple):
    model: LinearModel
    rows: Indices  # Those that it left out.
    predictions: NDArray[Any]  # For those rows.
    y: Table


@dataclass(frozen=True, eq=False)
class HeldOut:
    folds: Sequence[FoldModel]
    row_count: int

    def predictions(self) -> NDArray[Any]:
        """A row that no model left out has NaN, or None in place of a label."""
        rows = np.concatenate([fold.rows for fold in self.folds])
        values = np.concatenate([fold.predictions for fold in self.folds])
        if len(rows) == self.row_count:
            return read_only(values[np.argsort(rows)])
        blank = np.nan if self.folds[0].model.classes is None else None
        table = np.full((self.row_count, *values.shape[1:]), blank)
        table[rows] = values
        return read_only(table)

    def intervals(self, X: Any, level: float, offset: Any, unseen: str) -> Table:
        """The last axis holds the two ends."""
        first = self.folds[0]
        if first.y.shape != first.predictions.shape:
            raise ValueError(
                "predict_interval needs one prediction for each value of y. Several quantiles "
                "are an interval already."
            )
        rank = _rank(level, sum(len(fold.rows) for fold in self.folds))
        centres = np.array(
            [fold.model.predict(X, offset=offset, unseen=unseen) for fold in self.folds]
        )
        errors = [np.abs(fold.y - fold.predictions) for fold in self.folds]
        if centres.ndim == 2:
            return _ends(centres, errors, rank)
        outputs = range(centres.shape[2])
        ends = [_ends(centres[..., k], [each[:, k] for each in errors], rank) for k in outputs]
        return np.stack(ends, axis=1)


def _rank(level: float, count: int) -> int:
    rank = math.ceil(level * (count + 1) * (1 - _ROUNDING))
    if rank > count:
        needed = math.ceil(level / (1 - level) * (1 - _ROUNDING))
        raise ValueError(
            f"An interval at level={level:g} needs at least {needed:,} held-out rows, but there "
            f"are {count:,}, so it would be unbounded. Use a level of at most {count}/{count + 1}."
        )
    return rank


def _ends(centres: Table, errors: list[Vector], rank: int) -> Table:
    """``centres`` has a row for each fold, and a column for each new row."""
    errors = [np.sort(each) for each in errors]
    lower = -_least_sum(-centres, errors, rank)
    return np.column_stack([lower, _least_sum(centres, errors, rank)])


def _least_sum(centres: Table, errors: list[Vector], rank: int) -> Vector:
    """For each new row, the ``rank``-th least sum of a fold's centre and one of its sorted errors.

    Bisection never forms the sums, of which there is one for each pair of a new and an old row.
    """
    error = np.sort(np.concatenate(errors))[rank - 1]
    low = centres.min(axis=0) + error
    high = centres.max(axis=0) + error
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        count = np.zeros(len(middle), np.intp)
        for centre, own in zip(centres, errors, strict=True):
            count += np.searchsorted(own, middle - centre, side="right")
        low = np.where(count < rank, middle, low)
        high = np.where(count < rank, high, middle)
    return high
