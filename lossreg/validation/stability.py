"""Stability selection: the first columns to enter the path, on many random halves of the rows."""

import math
from collections.abc import Callable
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from lossreg.arrays import Indices, Mask, read_only
from lossreg.data.numbers import positive
from lossreg.data.sample import Sample
from lossreg.model.norms import GroupNorm
from lossreg.model.problem import Problem
from lossreg.results.display import counted
from lossreg.results.stability import Stability
from lossreg.solvers.choice import Chooser
from lossreg.solvers.settings import Extent
from lossreg.validation.folds import Folds
from lossreg.validation.splits import halves

Bind = Callable[[Sample], Problem]

_ROUNDING = 1e-9  # 2 * 0.6 - 1 is a little less than 0.2.


class _Rule(NamedTuple):
    """The arguments of ``stability`` that say what is kept."""

    max_size: Any
    expected_false: Any
    subsamples: Any
    threshold: Any

    def require_valid(self) -> None:
        if not (isinstance(self.subsamples, Integral) and int(self.subsamples) >= 2):
            raise ValueError(
                f"subsamples must be an integer of at least 2, not {self.subsamples!r}."
            )
        if not 0.5 < positive(self.threshold, "threshold") <= 1:
            raise ValueError(f"threshold must be above 0.5 and at most 1, not {self.threshold!r}.")
        positive(self.expected_false, "expected_false")
        size = self.max_size
        if not (size is None or (isinstance(size, Integral) and int(size) >= 1)):
            raise ValueError(f"max_size must be a positive integer, not {size!r}.")

    def size(self, candidates: int) -> int:
        """By default the most whose bound is within ``expected_false``, and at least 1."""
        if self.max_size is not None:
            return int(self.max_size)
        squared = self.expected_false * (2 * self.threshold - 1) * candidates
        return max(1, min(math.floor(math.sqrt(squared) + _ROUNDING), candidates))

    def bound(self, candidates: int) -> float:
        """Meinshausen and Bühlmann's, on the expected number of false selections."""
        return min(self.size(candidates), candidates) ** 2 / ((2 * self.threshold - 1) * candidates)


def select_stably(
    bind: Bind,
    sample: Sample,
    max_size: int | None,
    subsamples: int,
    threshold: float,
    random_state: Any,
    n_jobs: int | None,
    expected_false: float = 1.0,
) -> Stability:
    rule = _Rule(max_size, expected_false, subsamples, threshold)
    rule.require_valid()
    problem = bind(sample)
    can_move = _by_column(problem, problem.region.lower < problem.region.upper)
    is_penalized = _by_column(problem, problem.selectable())
    competes = is_penalized & can_move
    if not competes.any():
        raise ValueError(
            f"lam selects no columns in {problem.label}. Multiply it by a penalty that sets "
            "coefficients to zero, such as L1()."
        )
    group = np.full(len(competes), -1)
    group[competes] = np.unique(_groups(problem)[competes], return_inverse=True)[1]
    widths = np.sort(np.bincount(group[competes]))[::-1]
    size = rule.size(len(widths))
    most_columns = int(widths[:size].sum()) + int(np.count_nonzero(~competes))
    strata = np.zeros(len(sample.y), np.intp) if sample.strata is None else sample.strata
    splits = halves(strata, sample.weight, rule.subsamples, random_state)
    folds = Folds.read(sample, splits, None, n_jobs, None)
    choose = partial(_first_to_enter, bind, group, size, most_columns)
    chosen = list(folds.map(choose, None).values())
    limit = counted(size, "column" if widths[0] == 1 else "group")
    return Stability(
        frequency=read_only(np.mean(chosen, axis=0)),
        expected_false=rule.bound(len(widths)),
        _is_unpenalized=can_move & ~is_penalized,
        _threshold=rule.threshold,
        _columns=sample.columns,
        _title=f"Stability of {problem.label} in {len(chosen)} half-samples, of up to {limit}",
    )


def _by_column(problem: Problem, entries: Mask) -> Mask:
    """For each column of X, whether it holds for any of its outputs."""
    return np.asarray(entries[: problem.width].reshape(-1, problem.design.outputs).any(axis=1))


def _groups(problem: Problem) -> Indices:
    """For each column of X, a number that it shares with those that can only enter with it."""
    varying, outputs = problem.varying, problem.design.outputs
    if len(varying.norms) == 1 and not varying.separable.l1.any():
        (norm,) = varying.norms
        if isinstance(norm, GroupNorm):
            return norm.group[: problem.width : outputs]
    return np.arange(problem.width // outputs)


def _first_to_enter(
    bind: Bind, group: Indices, size: int, most_columns: int, train: Sample, test: Sample
) -> Mask:
    """The columns that the path has used before more than ``size`` groups have entered.

    A column that does not compete has the group -1.
    """
    problem = bind(train)
    points = Chooser().path(problem, Extent(max_size=most_columns))._curve.vertices
    columns = problem.layout.coefficients(points.support) // problem.design.outputs
    chosen = np.zeros(len(group), bool)
    for values in points.values:
        so_far = chosen.copy()
        so_far[columns[values[: len(columns)] != 0]] = True
        if len(np.unique(group[so_far & (group >= 0)])) > size:
            break
        chosen = so_far
    return chosen
