"""Which native solver takes a problem, and which is the fastest. See docs/solvers.md."""

import numpy as np
import scipy.sparse as sp

from lossreg.model.counted import CountedProblem
from lossreg.model.problem import Problem
from lossreg.solvers.descent import scope as descent
from lossreg.solvers.homotopy import scope as homotopy
from lossreg.solvers.homotopy.scope import Kind, as_path, kind_of
from lossreg.solvers.settings import Extent
from lossreg.solvers.subsets import scope as subsets

NATIVE = HOMOTOPY, DESCENT, BRANCH_AND_BOUND = homotopy.NAME, descent.NAME, subsets.NAME

_FEW_ROWS, _ROWS_PER_COLUMN, _FEW_COLUMNS = 1000, 50, 200
_SMALL_RIDGE, _SMALL_LASSO = 300, 1000
_MANY_KNOTS = 10_000
_SPARSE_RIDGE = 2000  # A larger decomposition takes longer than a grid by descent.
_BACKEND_ENTRIES = 2_000_000


def declines(name: str, problem: Problem, lam: float | None) -> str | None:
    """Why a native solver cannot take the problem at ``lam``, or for None, its path."""
    if name == BRANCH_AND_BOUND:
        return subsets.declines(problem)
    if isinstance(problem, CountedProblem):
        return "L0 is not convex"
    if name == DESCENT:
        return descent.declines(problem)
    kind = kind_of(problem if lam is None else as_path(problem, lam)[0])
    return kind if isinstance(kind, str) else None


def able(problem: Problem, lam: float | None) -> list[str]:
    lam = lam if problem.has_lam else 0.0
    return [name for name in NATIVE if declines(name, problem, lam) is None]


def for_fit(problem: Problem, lam: float) -> list[str]:
    """The fastest first. The others are for when its answer cannot be proven."""
    names = able(problem, lam)
    if HOMOTOPY in names:
        traced = as_path(problem, lam)[0]
        if not _beats_backends(traced):
            names.remove(HOMOTOPY)
        elif DESCENT in names and not _beats_descent(traced):
            names = [DESCENT, *[HOMOTOPY] * suits_backend(problem)]
    return names


def for_path(problem: Problem, extent: Extent) -> list[str]:
    """An exact path is worth more than a grid, unless it has very many knots."""
    names = able(problem, None)
    if names[:2] == [HOMOTOPY, DESCENT]:
        n, p = problem.X.shape
        knots = min(n, p, 2 * extent.max_size) + n * (problem.least_squares is None)
        is_ridge = kind_of(problem) is Kind.RIDGE
        if knots >= _MANY_KNOTS or (
            is_ridge and sp.issparse(problem.X) and min(n, p) > _SPARSE_RIDGE
        ):
            return [DESCENT]
    return names


def suits_backend(problem: Problem) -> bool:
    """Whether CVXPY is worth trying after a native solver fell short."""
    return problem.X.size <= _BACKEND_ENTRIES and not isinstance(problem, CountedProblem)


def _beats_backends(problem: Problem) -> bool:
    n, p = problem.X.shape
    if problem.least_squares is None and n > max(_FEW_ROWS, _ROWS_PER_COLUMN * p):
        return False  # Most rows have an event, and each event visits every row.
    unpenalized = ~problem.varying.covered & (problem.region.lower < problem.region.upper)
    return kind_of(problem) is Kind.RIDGE or int(np.sum(unpenalized)) <= max(_FEW_COLUMNS, n)


def _beats_descent(problem: Problem) -> bool:
    limit = _SMALL_RIDGE if kind_of(problem) is Kind.RIDGE else _SMALL_LASSO
    n, p = problem.X.shape
    return min(n, p) <= limit and (problem.least_squares is not None or n < p)
