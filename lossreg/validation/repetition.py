"""Repeating a cross-validation on demand: its folds at one choice, or all of it on fewer rows.

A result keeps only how it was made and which rows each fold held out. The rows themselves are those
that its path holds anyway.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple, Protocol

import numpy as np

from lossreg.arrays import Indices
from lossreg.data.labels import sorted_labels
from lossreg.data.numbers import as_column
from lossreg.data.sample import Sample
from lossreg.results.cross_validation import CrossValidation, NestedError
from lossreg.results.fit import Fit
from lossreg.results.held_out import FoldModel, HeldOut
from lossreg.results.new_rows import error_on
from lossreg.validation.fold_counts import Fold
from lossreg.validation.folds import Folds
from lossreg.validation.splits import is_splitter, reads_data


class Method(Protocol):
    """How the models were made and scored."""

    @property
    def scoring(self) -> Any: ...

    def fit(self, choice: float, train: Sample) -> Fit:
        """The model at a value of ``lam``, or of a size."""

    def validate(self, folds: Folds) -> CrossValidation:
        """The whole cross-validation, on other rows."""


class Nesting(NamedTuple):
    """The outer folds, and for each the inner folds of its training rows."""

    outer: Sequence[Fold]
    inner: list[Sequence[Fold]]


@dataclass(frozen=True, eq=False)
class Repetition:
    method: Method
    splits: Sequence[Fold]
    cv: Any  # The user's argument, if it is a number or a splitter that can deal any rows.
    deals_again: bool
    groups: Indices | None
    n_jobs: int | None
    random_state: Any

    @classmethod
    def of(cls, method: Method, folds: Folds) -> "Repetition":
        if folds.splitting is None:
            return cls(method, folds.splits, None, False, None, folds.n_jobs, 0)
        cv, groups, n_jobs, random_state, *_ = folds.splitting
        if groups is not None:
            groups = _numbered(groups, folds.sample)
        deals_again = _can_deal_any_rows(cv)
        kept = cv if deals_again else None
        return cls(method, folds.splits, kept, deals_again, groups, n_jobs, random_state)

    def held_out(self, sample: Sample, choice: float) -> HeldOut:
        times = np.zeros(len(sample.y), np.intp)
        for fold in self.splits:
            times += fold.test
        if times[sample.weight > 0].max() > 1:
            raise ValueError(
                "These folds hold some rows out more than once, so a row has no one held-out "
                "prediction. Use folds that do not overlap, such as cv=10."
            )
        assess = partial(_fold_model, self.method, choice)
        assessors = dict.fromkeys(range(len(self.splits)), assess)
        found = Folds(sample, self.splits, self.n_jobs).map_each(assessors, False)
        folds = [
            fold._replace(rows=np.flatnonzero(self.splits[k].test * sample.weight))
            for k, fold in found.items()
        ]
        return HeldOut(folds, len(sample.y))

    def nesting(self, sample: Sample, cv: Any) -> Nesting:
        """Rows of one group stay together in the outer folds too, unless ``cv`` lists those."""
        takes_groups = cv is None or isinstance(cv, Integral) or is_splitter(cv)
        groups = self.groups if takes_groups else None
        outer = Folds.read(sample, cv, groups, self.n_jobs, self.random_state).splits
        inner = []
        for k, fold in enumerate(outer):
            try:
                inner.append(self._inner(sample, np.flatnonzero(fold.train * sample.weight)))
            except ValueError as error:
                error.add_note(f"This happened within outer fold {k + 1} of {len(outer)}.")
                raise
        return Nesting(outer, inner)

    def nested_errors(
        self, sample: Sample, nesting: Nesting, scoring: Any
    ) -> dict[int, NestedError]:
        """Those of the outer folds that are not left out, by their numbers."""
        if scoring is None:
            scoring = self.method.scoring
        assessors = {
            k: partial(_nested_error, self.method, splits, scoring)
            for k, splits in enumerate(nesting.inner)
        }
        return Folds(sample, nesting.outer, self.n_jobs).map_each(assessors, None)

    def _inner(self, sample: Sample, rows: Indices) -> Sequence[Fold]:
        """Folds that were given row by row keep those of their rows that remain."""
        if not self.deals_again:
            folds = (Fold(fold.train[rows], fold.test[rows]) for fold in self.splits)
            remaining = [fold for fold in folds if fold.train.any() and fold.test.any()]
            if not remaining:
                raise ValueError(
                    "None of the given folds has rows left both to train on and to hold out. "
                    "Use other outer folds."
                )
            return remaining
        groups = None if self.groups is None else self.groups[rows]
        cv = self.cv
        if isinstance(cv, Integral):  # A fold for each row or group stays one for each.
            cv = min(int(cv), len(rows if groups is None else np.unique(groups)))
        return Folds.read(sample.take(rows), cv, groups, None, self.random_state).splits


def _can_deal_any_rows(cv: Any) -> bool:
    """A splitter that reads X cannot: it would get numbers in place of the user's table."""
    if cv is None or isinstance(cv, Integral):
        return True
    is_predefined = hasattr(cv, "test_fold")
    return is_splitter(cv) and not (reads_data(cv) or is_predefined)


def _numbered(groups: Any, sample: Sample) -> Indices:
    """A row of weight zero needs no label."""
    rows = np.flatnonzero(sample.weight)
    numbers = np.zeros(len(sample.y), np.intp)
    numbers[rows] = sorted_labels(as_column(groups, "groups")[rows], "groups")[1]
    return numbers


def _fold_model(method: Method, choice: float, train: Sample, test: Sample) -> FoldModel:
    model = method.fit(choice, train).model
    encoded = replace(model, _columns=test.columns.as_encoded())
    predictions = encoded.predict(test.matrix, offset=test.offset)
    return FoldModel(model, np.empty(0, np.intp), predictions, test.y)


def _nested_error(
    method: Method, splits: Sequence[Fold], scoring: Any, train: Sample, test: Sample
) -> NestedError:
    inner = method.validate(Folds(train.weighted(train.weight), splits, None))
    return NestedError(float(inner._changeable.min()), error_on(inner.best._point, test, scoring))
