"""A fold as a count for each row, and sequences of folds that need not hold all those counts."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lossreg.arrays import Indices
from lossreg.validation.splits import Partition, Split

Counts = NDArray[np.unsignedinteger]


class Fold(NamedTuple):
    """How many times each row is trained on, and how many times it is held out."""

    train: Counts
    test: Counts


@dataclass(frozen=True)
class EachRow(Sequence[Fold]):
    """Leave-one-out. Each fold is made when it is read, since all would take n x n counts."""

    rows: Indices
    n: int

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, k: Any) -> Any:
        test = np.zeros(self.n, np.uint8)
        test[self.rows[k]] = 1
        return Fold(1 - test, test)


@dataclass(frozen=True)
class _PartitionCounts(Sequence[Fold]):
    """The folds of a partition. All together take about one byte for each row."""

    partition: Partition

    def __len__(self) -> int:
        return len(self.partition)

    def __getitem__(self, k: Any) -> Any:
        return Fold(*(mask.view(np.uint8) for mask in self.partition.masks(k)))


def as_folds(splits: Iterable[Split], n: int) -> Sequence[Fold]:
    """The folds of these splits of n rows, in the form that takes the least memory."""
    if isinstance(splits, Partition):
        return _PartitionCounts(splits)
    folds = [Fold(_counts(train, n), _counts(test, n)) for train, test in splits]
    owner = np.full(n, -1, np.min_scalar_type(-1 - len(folds)))
    for k, fold in enumerate(folds):
        np.putmask(owner, fold.test > 0, k)
    disjoint = _PartitionCounts(Partition(owner, len(folds)))
    return disjoint if all(map(np.array_equal, folds, disjoint)) else folds


def _counts(rows: Indices, n: int) -> Counts:
    counts = np.bincount(np.arange(n)[rows], minlength=n)
    return counts.astype(np.min_scalar_type(counts.max()))
