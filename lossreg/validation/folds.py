"""Splitting a sample into folds, and running them through joblib."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from numbers import Integral
from typing import Any, NamedTuple, TypeVar

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from lossreg.arrays import Indices, Mask
from lossreg.data.reduction import condense
from lossreg.data.sample import NO_DASK, Sample
from lossreg.errors import NoMinimizerError, UndefinedScoreError, collecting_warnings, warn
from lossreg.solvers.settings import Extent
from lossreg.validation.splits import FOLDS, Split, split_rows

Result = TypeVar("Result")
Counts = NDArray[np.unsignedinteger]

_EXCUSED = NoMinimizerError, UndefinedScoreError
_LEAST_SAVING = 2  # Rows are condensed if that divides their number by at least this.


class Fold(NamedTuple):
    """How many times each row is trained on, and how many times it is held out."""

    train: Counts
    test: Counts

    @classmethod
    def of(cls, split: Split, n: int) -> "Fold":
        counts = (np.bincount(np.arange(n)[rows], minlength=n) for rows in split)
        return cls(*(each.astype(np.min_scalar_type(each.max())) for each in counts))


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


@dataclass(frozen=True, eq=False)
class Folds:
    sample: Sample
    splits: Sequence[Fold]
    n_jobs: int | None
    training: "Folds | None" = None  # The same folds in fewer rows, which are trained on instead.

    @classmethod
    def read(
        cls, sample: Sample, cv: Any, groups: Any, n_jobs: int | None, random_state: Any
    ) -> "Folds":
        if sample.origin is not None:
            raise ValueError(NO_DASK)
        if groups is None and _leaves_one_out(sample, cv):
            return cls(sample, EachRow(np.flatnonzero(sample.weight), len(sample.y)), n_jobs)
        labels = sample.y[:, 1] if sample.is_survival else sample.labels()
        given = split_rows(
            labels, sample.weight, _is_stratified(sample, cv), cv, groups, random_state
        )
        splits = [Fold.of(split, len(labels)) for split in given]
        if not splits:
            raise ValueError(f"cv={cv!r} gave no folds. A generator can be used only once.")
        is_present = sample.weight > 0
        for k, split in enumerate(splits):
            if reason := _objection(sample, *((each > 0) & is_present for each in split)):
                raise ValueError(f"Fold {k + 1} of {len(splits)} {reason}.")
        return cls(sample, splits, n_jobs)

    def condensed(self, also_held_out: bool) -> "Folds":
        """For least squares: rows that share all their folds become p + 2 equivalent rows."""
        sample, (n, p) = self.sample, self.sample.matrix.shape
        most = n / (_LEAST_SAVING * (p + 2))
        if sp.issparse(sample.matrix) or (parts := self.parts(most)) is None:
            return self
        reduced, owner = condense(sample, parts)
        like = np.array([rows[0] for rows in parts])[owner]
        splits = [Fold(split.train[like], split.test[like]) for split in self.splits]
        smaller = Folds(reduced, splits, self.n_jobs)
        return smaller if also_held_out else replace(self, training=smaller)

    def parts(self, most: float) -> list[Indices] | None:
        """The sets of rows that every fold treats alike. None if there are more than ``most``."""
        rows = np.flatnonzero(self.sample.weight)
        label: Any = np.zeros(len(self.sample.y), np.intp)
        count = 1
        for train, test in self.splits:
            label = (label * (int(train.max()) + 1) + train) * (int(test.max()) + 1) + test
            numbers = np.cumsum(np.bincount(label[rows], minlength=label.max() + 1) > 0)
            label, count = (numbers - 1).clip(0)[label], int(numbers[-1])
            if count > most:
                return None
        return [rows[label[rows] == k] for k in range(count)]

    def map(
        self, assess: Callable[[Sample, Sample], Result], progress: bool | None
    ) -> list[Result]:
        """``assess(train, test)`` for each fold. Its warnings are issued again here.

        A fold without a minimizer or a score is left out with a warning, if two others remain.
        """
        from joblib import Parallel, delayed

        count = len(self.splits)
        bar = Extent(progress=progress).bar(total=count, desc="cv", unit="fold")

        def jobs() -> Iterator[Any]:
            source = self.training or self
            for k, (fitted, held) in enumerate(zip(source.splits, self.splits, strict=True)):
                name = f"fold {k + 1} of {count}"
                train, test = (source.sample, fitted.train), (self.sample, held.test)
                yield delayed(_Job(assess, train, test, name).run)()
                bar.update()

        # Folds on threads may restore the limit out of order, so it is also set around them all.
        with bar, _thread_pools().limit(limits=1):
            done = Parallel(n_jobs=self.n_jobs)(jobs())
        failed = [(k, result) for k, (result, _) in enumerate(done) if isinstance(result, _EXCUSED)]
        for _, error in failed[:1]:
            if count - len(failed) < 2:
                raise error
            numbers = ", ".join(str(k + 1) for k, _ in failed)
            subject = (
                f"Folds {numbers} of {count} are" if failed[1:] else f"Fold {numbers} of {count} is"
            )
            warn(f"{subject} left out. {error}")
        troubled = [(k, messages) for k, (_, messages) in enumerate(done) if messages]
        for k, messages in troubled[:1]:
            others = f" (and {len(troubled) - 1} more had warnings)" * (len(troubled) > 1)
            warn(f"In fold {k + 1} of {count}{others}: {' '.join(messages)}")
        return [result for result, _ in done if not isinstance(result, _EXCUSED)]


def _leaves_one_out(sample: Sample, cv: Any) -> bool:
    from sklearn.model_selection import LeaveOneOut

    count = len(sample.y) if type(cv) is LeaveOneOut else cv if isinstance(cv, Integral) else 0
    return sample.classes is None and 2 <= int(count) == np.count_nonzero(sample.weight)


def _is_stratified(sample: Sample, cv: Any) -> bool:
    """Events are spread over the folds as a class is, unless they or the rest are too few."""
    if not sample.is_survival:
        return sample.classes is not None
    counts = np.bincount(sample.y[sample.weight > 0, 1].astype(np.intp), minlength=2)
    return bool(counts.min() >= (cv if isinstance(cv, Integral) else FOLDS))


def _objection(sample: Sample, train: Mask, test: Mask) -> str | None:
    if not train.any() or not test.any():
        return f"has no rows of positive weight to {'hold out' if train.any() else 'train on'}"
    if absent := sample.absent_class(train):
        return (
            f"{'lacks a' if sample.outputs else 'trains on only one'} class of y: it has no row of "
            f"the class {absent}. Each class "
            "needs rows in at least two folds"
        )
    return "trains on no events" if sample.is_survival and not sample.y[train, 1].any() else None


@dataclass(frozen=True, eq=False)
class _Job:
    """It holds its data, since Dask would scatter an argument to a worker, and lose it with it."""

    assess: Callable[[Sample, Sample], Any]
    train: tuple[Sample, Counts]
    test: tuple[Sample, Counts]
    name: str

    def run(self) -> tuple[Any, list[str]]:
        """One BLAS thread leaves the other cores to other folds, and makes sums reproducible."""
        (sample, counts), (held, times) = self.train, self.test
        # The training weights keep the total of all rows, so that lam keeps its meaning.
        weight = sample.weight * counts
        inflation = sample.weight.sum() / weight.sum()
        train = replace(sample, weight=inflation * weight, inflation=inflation)
        with _thread_pools().limit(limits=1), collecting_warnings() as messages:
            try:
                return self.assess(train, held.weighted(held.weight * times)), messages
            except Exception as error:
                error.add_note(f"This happened in {self.name}.")
                if isinstance(error, _EXCUSED):
                    return error.with_traceback(None), []  # Its frames would hold the fold's data.
                raise


@cache
def _thread_pools() -> ThreadpoolController:
    """Finding the loaded libraries takes longer than a small fold."""
    return ThreadpoolController()
