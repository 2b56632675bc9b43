"""Splitting a sample into folds, and running them through joblib."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from lossreg.arrays import Indices, Vector
from lossreg.data.numbers import as_column
from lossreg.data.sample import Sample, require_rows
from lossreg.errors import collecting_warnings, warn
from lossreg.solvers.settings import Extent

Result = TypeVar("Result")
Split = tuple[Indices, Indices]

NO_DASK = (
    "Cross-validation needs the rows, but a Dask input is reduced to its cross products. Choose "
    "with select('bic'), or pass X.compute() and spread the folds with joblib's Dask backend."
)


class Fold(NamedTuple):
    """How many times each row is trained on, and how many times it is held out."""

    train: NDArray[np.unsignedinteger]
    test: NDArray[np.unsignedinteger]

    @classmethod
    def of(cls, split: Split, n: int) -> "Fold":
        counts = (np.bincount(np.arange(n)[rows], minlength=n) for rows in split)
        return cls(*(each.astype(np.min_scalar_type(each.max())) for each in counts))

    def weights(self, weight: Vector) -> tuple[Vector, Vector]:
        """The training weights keep the total of all rows, so that ``lam`` keeps its meaning."""
        train = weight * self.train
        return train * (weight.sum() / (train.sum() or 1.0)), weight * self.test


@dataclass(frozen=True, eq=False)
class Folds:
    sample: Sample
    splits: list[Fold]
    n_jobs: int | None

    @classmethod
    def read(
        cls, sample: Sample, cv: Any, groups: Any, n_jobs: int | None, random_state: Any
    ) -> "Folds":
        if sample.origin is not None:
            raise ValueError(NO_DASK)
        labels = sample.labels()
        given = split_rows(
            labels, sample.weight, sample.classes is not None, cv, groups, random_state
        )
        splits = [Fold.of(split, len(labels)) for split in given]
        if not splits:
            raise ValueError(f"cv={cv!r} gave no folds. A generator can be used only once.")
        for k, split in enumerate(splits):
            if reason := _objection(sample, *map(np.flatnonzero, split.weights(sample.weight))):
                raise ValueError(f"Fold {k + 1} of {len(splits)} {reason}.")
        return cls(sample, splits, n_jobs)

    def map(
        self, assess: Callable[[Sample, Sample], Result], progress: bool | None
    ) -> list[Result]:
        """``assess(train, test)`` for each fold. Its warnings are issued again here."""
        from joblib import Parallel, delayed

        count = len(self.splits)
        bar = Extent(progress=progress).bar(total=count, desc="cv", unit="fold")

        def jobs() -> Iterator[Any]:
            for k, split in enumerate(self.splits):
                yield delayed(_Job(assess, self.sample, split, f"fold {k + 1} of {count}").run)()
                bar.update()

        with bar, threadpool_limits(1):  # Folds on threads may restore the limit out of order.
            done = Parallel(n_jobs=self.n_jobs)(jobs())
        troubled = [(k, messages) for k, (_, messages) in enumerate(done) if messages]
        for k, messages in troubled[:1]:
            others = f" (and {len(troubled) - 1} more had warnings)" * (len(troubled) > 1)
            warn(f"In fold {k + 1} of {count}{others}: {' '.join(messages)}")
        return [result for result, _ in done]


def split_rows(
    labels: Any, weight: Any, stratified: bool, cv: Any, groups: Any, random_state: Any
) -> Iterable[Split]:
    """A number of folds deals out the rows of positive weight. A splitter sees all the rows."""
    from sklearn import model_selection as splitters

    if groups is not None:
        groups = as_column(groups, "groups")
        require_rows(len(labels), {"groups": len(groups)})
    if isinstance(cv, Integral):
        rows = np.flatnonzero(weight)
        if not 2 <= int(cv) <= len(rows):
            raise ValueError(f"cv must be from 2 to the number of rows ({len(rows)}), not {cv}.")
        name = "Stratified" * stratified + "Group" * (groups is not None) + "KFold"
        splitter = getattr(splitters, name)(cv, shuffle=True, random_state=random_state)
        strata = np.unique(labels[rows], return_inverse=True)[1]
        splits = splitter.split(rows, strata, None if groups is None else groups[rows])
        return [(rows[train], rows[test]) for train, test in splits]
    if isinstance(cv, str) or not (hasattr(cv, "split") or isinstance(cv, Iterable)):
        raise TypeError(
            "cv must be a number of folds, a scikit-learn splitter or a list of (train, test) "
            f"indices, not {cv!r}."
        )
    if hasattr(cv, "split"):
        return cv.split(np.empty((len(labels), 1)), labels, groups)
    if groups is not None:
        raise ValueError("cv already lists the folds, so groups would have no effect.")
    return cv


def _objection(sample: Sample, train: Indices, test: Indices) -> str | None:
    if not len(train) or not len(test):
        return f"has no rows of positive weight to {'hold out' if len(train) else 'train on'}"
    if sample.classes is not None and np.ptp(sample.y[train]) == 0:
        return "trains on only one class of y. Each class needs rows in at least two folds"
    return None


@dataclass(frozen=True, eq=False)
class _Job:
    """It holds its data, since Dask would scatter an argument to a worker, and lose it with it."""

    assess: Callable[[Sample, Sample], Any]
    sample: Sample
    fold: Fold
    name: str

    def run(self) -> tuple[Any, list[str]]:
        """One BLAS thread leaves the other cores to other folds, and makes sums reproducible."""
        train, test = self.fold.weights(self.sample.weight)
        with threadpool_limits(1), collecting_warnings() as messages:
            try:
                return self.assess(
                    self.sample.weighted(train), self.sample.weighted(test)
                ), messages
            except Exception as error:
                error.add_note(f"This happened in {self.name}.")
                raise
