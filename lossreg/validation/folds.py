"""Splitting a sample into folds, and running them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from numbers import Integral
from typing import Any, NamedTuple, TypeVar

import numpy as np
import scipy.sparse as sp

from lossreg.arrays import Indices, Mask
from lossreg.data.blocks import in_memory
from lossreg.data.design import gains_as_sparse
from lossreg.data.reduction import condensed_part, joined_parts
from lossreg.data.sample import NO_DASK, Sample, fit_bytes
from lossreg.errors import NoMinimizerError, UndefinedScoreError, collecting_warnings, warn
from lossreg.parallel import run_jobs, thread_count
from lossreg.results.tables import to_frame
from lossreg.solvers.settings import Extent
from lossreg.validation.fold_counts import Counts, EachRow, Fold, as_folds
from lossreg.validation.splits import (
    FOLDS,
    Splitting,
    reads_data,
    split_by,
    split_rows,
)

Result = TypeVar("Result")

_EXCUSED = NoMinimizerError, UndefinedScoreError
_LEAST_SAVING = 2  # Rows are condensed if that divides their number by at least this.


@dataclass(frozen=True, eq=False)
class Folds:
    sample: Sample
    splits: Sequence[Fold]
    n_jobs: int | None
    training: "Folds | None" = None  # A cheaper form of the same folds, to train on instead.
    splitting: Splitting | None = None  # The arguments that made them, without X and y.
    # Folds that have no threads run within this. It may release other memory meanwhile.
    making_room: Callable[[], AbstractContextManager[None]] = nullcontext

    @classmethod
    def read(
        cls, sample: Sample, cv: Any, groups: Any, n_jobs: int | None, random_state: Any
    ) -> "Folds":
        """The folds of a result's own rows."""
        if sample.origin is not None:
            raise ValueError(NO_DASK)
        cv, groups = in_memory(cv=cv, groups=groups)
        X = _as_table(sample) if reads_data(cv) else None
        return cls.of(sample, Splitting(cv, groups, n_jobs, random_state, X, sample.labels()))

    @classmethod
    def of(cls, sample: Sample, splitting: Splitting) -> "Folds":
        cv, groups, n_jobs, random_state, X, y = splitting
        arguments = splitting._replace(X=None, y=None)
        if reads_data(cv):
            cv = split_by(cv, X, y, groups, len(sample.y))
            groups = None
        if groups is None and _leaves_one_out(sample, cv):
            each_row = EachRow(np.flatnonzero(sample.weight), len(sample.y))
            return cls(sample, each_row, n_jobs, splitting=arguments)
        labels = sample.kind.fold_labels(sample.labels())
        given = split_rows(
            labels, sample.weight, _is_stratified(sample, cv), cv, groups, random_state
        )
        splits = as_folds(given, len(labels))
        if not splits:
            raise ValueError(f"cv={cv!r} gave no folds. A generator can be used only once.")
        is_present = sample.weight > 0
        for k, split in enumerate(splits):
            if reason := _objection(sample, *((each > 0) & is_present for each in split)):
                raise ValueError(f"Fold {k + 1} of {len(splits)} {reason}.")
        return cls(sample, splits, n_jobs, splitting=arguments)

    def condensed(self, also_held_out: bool, beside: Callable[[], None]) -> "Folds":
        """For least squares: rows that share all their folds become p + 2 equivalent rows.

        ``beside`` is further work, which shares the threads.
        """
        n, p = self.sample.matrix.shape
        most = n / (_LEAST_SAVING * (p + 2))
        if sp.issparse(self.sample.matrix) or most < len(self.splits):
            beside()
            return self
        parts: list[Indices] = []

        def jobs() -> Iterator[Callable[[], Any]]:
            yield partial(_with_warnings, beside)
            parts.extend(self.parts(most) or [])
            net = self.sample.net()
            yield from (partial(condensed_part, net, rows) for rows in parts)

        size = fit_bytes(self.sample.matrix) / len(self.splits)
        outcome, *found = run_jobs(jobs(), self.n_jobs, size, stays_here=True)
        for message in outcome.warnings:
            warn(message)
        if not parts:
            return self
        smaller = self.on_equivalent_rows(parts, *joined_parts(self.sample, found))
        if also_held_out:
            return smaller
        return replace(self, training=smaller, making_room=nullcontext)  # They need next to none.

    def are_cheap_once_condensed(self) -> bool:
        """Whether all the condensed folds together would have fewer rows than the data."""
        n, p = self.sample.matrix.shape
        return not sp.issparse(self.sample.matrix) and len(self.splits) ** 2 * (p + 2) < n

    def sparse(self) -> "Folds":
        """For descent: a dense X of mostly zeros, as indicators have, is trained on as sparse."""
        X = self.sample.matrix
        if sp.issparse(X) or self.training is not None or not gains_as_sparse(X):
            return self
        sample = replace(self.sample, matrix=sp.csc_array(X, dtype=np.float64))
        return replace(self, training=replace(self, sample=sample))

    def on_equivalent_rows(self, parts: list[Indices], rows: Sample, owner: Indices) -> "Folds":
        """The same folds on other rows, of which row i stands in for ``parts[owner[i]]``."""
        like = np.array([part[0] for part in parts])[owner]
        splits = [Fold(train[like], test[like]) for train, test in self.splits]
        return Folds(rows, splits, self.n_jobs)

    def parts(self, most: float) -> list[Indices] | None:
        """The sets of rows that every fold treats alike. None if there are more than ``most``."""
        parts = [np.flatnonzero(self.sample.weight)]
        for fold in self.splits:
            for counts in fold:
                parts = [each for part in parts for each in _divided(part, counts[part])]
            if len(parts) > most:
                return None
        return parts

    def map(
        self, assess: Callable[[Sample, Sample], Result], progress: bool | None
    ) -> dict[int, Result]:
        """``assess(train, test)`` for each fold that is not left out, by its number."""
        return self.map_each(dict.fromkeys(range(len(self.splits)), assess), progress)

    def map_each(
        self,
        assessors: Mapping[int, Callable[[Sample, Sample], Result]],
        progress: bool | None,
        beside: Callable[[], None] | None = None,
    ) -> dict[int, Result]:
        """``assessors[k](train, test)`` for each fold k. Its warnings are issued again here.

        A fold without a minimizer or a score is left out with a warning, if two others remain.
        ``beside`` is further work, which shares the folds' threads but never leaves this process.
        """
        count = len(self.splits)
        source = self.training or self

        def job(k: int) -> _Job:
            bar.update()
            train = source.sample, source.splits[k].train
            test = self.sample, self.splits[k].test
            return _Job(assessors[k], train, test, f"fold {k + 1} of {count}")

        further = [] if beside is None else [partial(_with_warnings, beside)]
        size = fit_bytes(source.sample.matrix)
        has_threads = thread_count(self.n_jobs, size) > 1
        done = [further.pop()()] if further and not has_threads else []
        bar = Extent(progress=progress).bar(total=len(assessors), desc="cv", unit="fold")
        with bar, nullcontext() if has_threads else self.making_room():
            done += run_jobs(chain(further, map(job, assessors)), self.n_jobs, size)
        for message in done.pop(0).warnings if beside else ():
            warn(message)
        outcomes = dict(zip(assessors, done, strict=True))
        _report(outcomes, count)
        return {k: each.result for k, each in outcomes.items() if each.excuse is None}


class _Outcome(NamedTuple):
    result: Any
    warnings: list[str]
    excuse: Exception | None = None  # Why the fold is left out.


@dataclass(frozen=True, eq=False)
class _Job:
    assess: Callable[[Sample, Sample], Any]
    train: tuple[Sample, Counts]
    test: tuple[Sample, Counts]
    name: str

    def __call__(self) -> _Outcome:
        sample, counts = self.train
        held, times = self.test
        # The training weights keep the total of all rows, so that lam keeps its meaning.
        weight = sample.weight * counts
        inflation = sample.weight.sum() / weight.sum()
        train = replace(sample, weight=inflation * weight, inflation=inflation)
        with collecting_warnings() as messages:
            try:
                return _Outcome(self.assess(train, held.weighted(held.weight * times)), messages)
            except Exception as error:
                error.add_note(f"This happened in {self.name}.")
                if not isinstance(error, _EXCUSED):
                    raise
                return _Outcome(None, [], error.with_traceback(None))  # Its frames hold the data.


def _with_warnings(work: Callable[[], None]) -> _Outcome:
    with collecting_warnings() as messages:
        work()
    return _Outcome(None, messages)


def _report(outcomes: dict[int, _Outcome], count: int) -> None:
    """Warn of the folds that are left out or had warnings. Raise if fewer than two remain."""
    excuses = {k + 1: each.excuse for k, each in outcomes.items() if each.excuse is not None}
    if excuses:
        first = next(iter(excuses.values()))
        if len(outcomes) - len(excuses) < 2:
            raise first
        numbers = ", ".join(map(str, excuses))
        if len(excuses) == 1:
            warn(f"Fold {numbers} of {count} is left out. {first}")
        else:
            warn(f"Folds {numbers} of {count} are left out. {first}")
    troubled = [k for k, each in outcomes.items() if each.warnings]
    if troubled:
        k = troubled[0]
        others = f" (and {len(troubled) - 1} more had warnings)" if len(troubled) > 1 else ""
        warn(f"In fold {k + 1} of {count}{others}: {' '.join(outcomes[k].warnings)}")


def _divided(rows: Indices, counts: Counts) -> list[Indices]:
    """The rows that have each count."""
    if counts.min() == counts.max():
        return [rows]
    return [rows[counts == count] for count in np.flatnonzero(np.bincount(counts))]


def _as_table(sample: Sample) -> Any:
    """X for a splitter, where a result holds only its numbers. Categoricals are indicators."""
    columns = sample.columns
    if columns.frame_library is None or sp.issparse(sample.matrix):
        return sample.matrix.copy()
    return to_frame(dict(zip(columns.names, sample.matrix.T.copy(), strict=True)), columns)


def _leaves_one_out(sample: Sample, cv: Any) -> bool:
    is_splitter_of_rows = type(cv).__name__ == "LeaveOneOut" and not reads_data(cv)
    count = len(sample.y) if is_splitter_of_rows else cv
    if sample.classes is not None or not isinstance(count, Integral):
        return False
    return 2 <= int(count) == np.count_nonzero(sample.weight)


def _is_stratified(sample: Sample, cv: Any) -> bool:
    count = cv if isinstance(cv, Integral) else FOLDS
    return sample.classes is not None or sample.kind.can_stratify(
        sample.y[sample.weight > 0], count
    )


def _objection(sample: Sample, train: Mask, test: Mask) -> str | None:
    if not train.any():
        return "has no rows of positive weight to train on"
    if not test.any():
        return "has no rows of positive weight to hold out"
    absent = sample.absent_class(train)
    if absent and sample.kind.needs_every_class:
        fault = "lacks a" if sample.outputs else "trains on only one"
        return (
            f"{fault} class of y: it has no row of the class {absent}. Each class needs rows in at "
            "least two folds"
        )
    lack = sample.kind.lack(sample.y[train])
    return None if lack is None else f"trains on {lack}"
