"""Which problems the homotopy takes."""

from dataclasses import replace
from enum import Enum, auto

import numpy as np

from lossreg.model.bound_loss import RowSum
from lossreg.model.mapped import Piecewise
from lossreg.model.norms import MaxNorm
from lossreg.model.problem import Problem
from lossreg.model.quadratic import decomposed_entries, is_quadratic
from lossreg.model.regularizer import Regularizer
from lossreg.model.separable import Separable

NAME = "homotopy"
ROW_LIMIT = 2000  # The most rows of D and of linear constraints.


class Kind(Enum):
    L1 = auto()
    STACKED = auto()
    MAX_NORM = auto()
    KINKED_RIDGE = auto()
    RIDGE = auto()
    DANTZIG = auto()


def kind_of(problem: Problem) -> Kind | str:
    """The kind of exact path that the problem has, or the reason why it has none."""
    loss = problem.loss
    fixed = problem.fixed
    varying = problem.varying
    if not problem.is_known:
        return "it has a user-written term"
    if problem.outputs:
        return "it has several outputs"
    if loss.pieces is None:
        return "the loss is not made of linear and quadratic pieces, so its path is curved"
    if problem.region.budgets:
        return "it has a limit on a penalty"
    if len(problem.region.rows) or fixed.composites or varying.composites:
        return Kind.RIDGE if _is_generalized_ridge(problem) else _stacked_kind(problem)
    if problem.bounds_gradient:
        if not loss.least_squares:
            return "the selector is linear for least squares only"
        return Kind.DANTZIG
    l1 = np.count_nonzero(varying.separable.l1) > 0
    l2 = varying.separable.is_curved
    norms = [norm for norm in varying.norms if norm.covered.any()]
    if not all(isinstance(norm, MaxNorm) for norm in (*fixed.norms, *norms) if norm.covered.any()):
        return "a group penalty has a curved path, and SortedL1 has too many knots"
    if not fixed.is_separable or int(l1) + int(l2) + len(norms) > 1:
        return "it traces lam times one of L1, L2 and Linf, with fixed L1 and L2 terms only"
    if not l2:
        return Kind.MAX_NORM if norms else Kind.L1
    if problem.loss.least_squares and not fixed.covered.any():
        return Kind.RIDGE
    if problem.loss.is_curved or fixed.separable.l2.any():
        return "with lam on an L2 term, this path is curved"
    return Kind.KINKED_RIDGE


def _is_generalized_ridge(problem: Problem) -> bool:
    """Whether it is least squares with ``lam`` on ``L2().of(D)``, and small enough to decompose.

    A sparse X is left out, since the change of coordinates would fill it.
    """
    varying = problem.varying
    if problem.bounds_gradient or problem.design.is_sparse or not problem.region.is_everywhere:
        return False
    if not (problem.loss.least_squares and problem.fixed.is_nothing and is_quadratic(varying)):
        return False
    return decomposed_entries(problem) <= ROW_LIMIT


def _stacked_kind(problem: Problem) -> Kind | str:
    fixed = problem.fixed
    varying = problem.varying
    terms = (*fixed.composites, *varying.composites)
    has_norm = any(norm.covered.any() for norm in (*fixed.norms, *varying.norms))
    if problem.bounds_gradient or has_norm or any(x.function.pieces is None for x in terms):
        return "beside Linear or of(D), it traces only piecewise linear-quadratic penalties"
    if varying.separable.is_curved or any(
        isinstance(x.function, Piecewise) and x.function.is_curved for x in varying.composites
    ):
        return "with lam on a quadratic term, this path is curved"
    count = len(problem.region.rows) + sum(map(len, terms))
    if count > ROW_LIMIT:
        return f"D and Linear have {count:,} rows, and an exact path takes at most {ROW_LIMIT:,}"
    return Kind.STACKED


def as_path(problem: Problem, lam: float) -> tuple[Problem, float | None]:
    """A problem whose path passes through this one's solution.

    That is at ``lam = 1``, or else where the varying penalty reaches the limit that is returned.
    """
    penalty = problem.penalty(lam)
    region = problem.region
    nothing = Regularizer.zero(problem.size)
    if problem.bounds_gradient:
        return replace(problem, fixed=nothing, varying=penalty), None
    if len(region.budgets) == 1:
        (budget,) = region.budgets
        region = replace(region, budgets=())
        return replace(problem, fixed=penalty, varying=budget.penalty, region=region), budget.limit
    l1 = penalty.separable.l1
    l2 = penalty.separable.l2
    zeros = np.zeros(problem.size)
    if len(region.rows) or penalty.composites:
        curved = tuple(
            x for x in penalty.composites if isinstance(x.function, RowSum) and x.function.is_curved
        )
        linear = tuple(x for x in penalty.composites if x not in curved)
        varying = replace(penalty, separable=Separable(l1, zeros), composites=linear)
        fixed = Regularizer(Separable(zeros, l2), (), curved)
    elif not penalty.is_separable:
        varying = replace(penalty, separable=nothing.separable)
        fixed = Regularizer(penalty.separable)
    elif l1.any() or (problem.loss.is_curved and not problem.loss.least_squares):
        varying = Regularizer(Separable(l1, zeros))
        fixed = Regularizer(Separable(zeros, l2))
    else:
        varying = penalty
        fixed = nothing
    return replace(problem, fixed=fixed, varying=varying), None
