"""Stability selection: the first columns to enter the path, on many random halves of the rows."""

import math
from collections.abc import Callable
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from lossreg.arrays import Mask, read_only
from lossreg.data.numbers import positive
from lossreg.data.sample import Sample
from lossreg.model.problem import Problem
from lossreg.results.stability import Stability
from lossreg.solvers.choice import Chooser
from lossreg.solvers.settings import Extent
from lossreg.validation.folds import Folds
from lossreg.validation.splits import halves

Bind = Callable[[Sample], Problem]

_DEFAULT_SIZE = 0.8  # Meinshausen and Bühlmann select the root of this times p columns.


def select_stably(
    bind: Bind,
    sample: Sample,
    max_size: int | None,
    subsamples: int,
    threshold: float,
    random_state: Any,
    n_jobs: int | None,
) -> Stability:
    if not (isinstance(subsamples, Integral) and subsamples >= 2):
        raise ValueError(f"subsamples must be an integer of at least 2, not {subsamples!r}.")
    if not 0.5 < positive(threshold, "threshold") <= 1:
        raise ValueError(f"threshold must be above 0.5 and at most 1, not {threshold!r}.")
    if sample.outputs:
        raise ValueError(
            "stability counts one coefficient for each column, so it needs one output."
        )
    problem = bind(sample)
    competing = problem.selectable()
    can_move = (problem.region.lower < problem.region.upper)[: problem.width]
    p = int(np.count_nonzero(competing & can_move))
    if not p:
        raise ValueError(
            f"lam selects no columns in {problem.label}. Multiply it by a penalty that sets "
            "coefficients to zero, such as L1()."
        )
    size = math.ceil(math.sqrt(_DEFAULT_SIZE * p)) if max_size is None else max_size
    if not (isinstance(size, Integral) and size >= 1):
        raise ValueError(f"max_size must be a positive integer, not {max_size!r}.")
    strata = np.zeros(len(sample.y), np.intp) if sample.strata is None else sample.strata
    splits = halves(strata, sample.weight, subsamples, random_state)
    folds = Folds.read(sample, splits, None, n_jobs, None)
    chosen = folds.map(partial(_first_to_enter, bind, competing, size), None)
    title = f"Stability of {problem.label} in {len(chosen)} half-samples, of up to {size} columns"
    bound = min(size, p) ** 2 / ((2 * threshold - 1) * p)
    return Stability(read_only(np.mean(chosen, axis=0)), bound, threshold, sample.columns, title)


def _first_to_enter(bind: Bind, competing: Mask, size: int, train: Sample, test: Sample) -> Mask:
    """The columns that the path has used before more than ``size`` competing ones have entered."""
    problem = bind(train)
    path = Chooser().path(problem, Extent(max_size=size + int(np.count_nonzero(~competing))))
    points = path._curve.vertices
    columns = problem.layout.coefficients(points.support)
    so_far = np.logical_or.accumulate(points.values[:, : len(columns)] != 0, axis=0)
    within = np.count_nonzero(so_far[:, competing[columns]], axis=1) <= size
    chosen = np.zeros(problem.width, bool)
    chosen[columns] = so_far[within].any(axis=0)
    return chosen
