"""Solving wide data on a working set: the columns in the model, and those nearest to entering it.

More are added until the multipliers of the working set close the gap on all columns.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from lossreg.arrays import Mask, Vector
from lossreg.clock import Clock
from lossreg.model.problem import Problem
from lossreg.model.regularizer import Regularizer
from lossreg.model.restriction import Restriction, restrict
from lossreg.results.certificate import with_bound
from lossreg.results.multipliers import (
    Multipliers,
    neg_gradient_of,
    norm_subgradients,
    with_budgets,
)
from lossreg.results.solution import Solution
from lossreg.solvers.gap import in_time
from lossreg.solvers.lagrangian.form_terms import group_norms, has_several_group_norms
from lossreg.solvers.lagrangian.polish import with_bound_of
from lossreg.solvers.lagrangian.warm_start import Start

_UNSCREENED = 300  # Up to this many columns, all are in the working set.
_FEWEST_NEW = 50  # Columns that join the working set at a time,
_NEW_SHARE = 0.3  # or this share of its size if that is more.


def is_screened(problem: Problem) -> bool:
    """Whether the working set can leave out most columns."""
    if problem.width <= _UNSCREENED:
        return False
    return 2 * int(np.count_nonzero(_kinks(problem.penalty(1.0)))) > problem.size


def fewest_columns(problem: Problem) -> int:
    """The least size of a working set."""
    return _FEWEST_NEW if is_screened(problem) else problem.size


def on_working_columns(
    solve: Callable[[Start], Solution], start: Start, tol: float, clock: Clock
) -> Solution:
    problem = start.problem
    if problem.width <= _UNSCREENED:
        return solve(start)
    used = (start.theta != 0) | (problem.region.projected_zero != 0)
    while True:
        used = widened(problem, start.lam, used, _neg_gradient(start))
        if used.all():
            return solve(start)
        part = restrict(problem, used)
        inner = solve(_restricted(start, part))
        found = _on_all_columns(inner, problem, part, clock)
        is_stuck = inner.is_feasible and not inner.is_within(tol)
        if found.is_within(tol) or is_stuck or clock.expired:
            return found
        start = Start(problem, start.lam, found.theta, found.multipliers, True)


def new_columns(used: Mask) -> int:
    """How many join a working set at a time."""
    return max(_FEWEST_NEW, int(_NEW_SHARE * np.count_nonzero(used)))


def widened(problem: Problem, lam: float, used: Mask, neg_gradient: Vector) -> Mask:
    """With the columns that pull hardest against their kinks at zero, and their whole groups."""
    penalty, region = problem.penalty(lam), problem.region
    kinks = _kinks(penalty)
    used = used | (kinks == 0)
    count = new_columns(used)
    if np.count_nonzero(used) + 2 * count > problem.size:
        return np.ones(problem.size, bool)
    can_move = np.where(neg_gradient > 0, region.upper > 0, region.lower < 0)
    pulls = np.abs(neg_gradient) * can_move
    own = ratios = np.divide(pulls, kinks, out=np.zeros(problem.size), where=~used)
    groups = group_norms(penalty)
    for norm in groups:  # The columns of a group pull together.
        lengths = np.sqrt(np.bincount(norm.group, norm.covered * own**2))
        ratios = np.maximum(ratios, norm.covered * lengths[norm.group])
    used[np.argpartition(np.where(used, 1.0, -ratios), count)[:count]] = True
    for norm in groups:
        used |= norm.covered & np.isin(norm.group, norm.group[used & norm.covered])
    return used


def shared_among_groups(
    problem: Problem,
    penalty: Regularizer,
    theta: Vector,
    neg_gradient: Vector,
    part: Restriction,
    own: Sequence[Vector],
) -> tuple[Vector, ...]:
    """Subgradients of several group norms, from their ``own`` on the working set.

    The gradients of the other columns are shared out within the room that each group has left.
    """
    inside = list(map(part.lift, own))
    others = part.lift(np.ones(len(part.places))) == 0
    pairs = zip(group_norms(penalty), inside, strict=True)
    rest = replace(penalty, norms=tuple(norm.remaining(share, others) for norm, share in pairs))
    return tuple(map(np.add, inside, norm_subgradients(problem, rest, theta, neg_gradient)))


def _neg_gradient(start: Start) -> Vector:
    problem, guess = start.problem, start.guess
    if guess is None or guess.neg_gradient is None:
        return -problem.loss.gradient(problem.fitted(start.theta)) @ problem.design
    return guess.neg_gradient


def _kinks(penalty: Regularizer) -> Vector:
    """The slope that holds each coefficient at zero."""
    return penalty.separable.l1 + sum(norm.sparsifies * norm.weights for norm in penalty.norms)


def _restricted(start: Start, part: Restriction) -> Start:
    guess = start.guess
    if guess is not None:
        guess = Multipliers(guess.rows, (), tuple(share[part.places] for share in guess.norms))
    return start._replace(problem=part.problem, theta=start.theta[part.places], guess=guess)


def _on_all_columns(inner: Solution, problem: Problem, part: Restriction, clock: Clock) -> Solution:
    """A working set's solution, with the bound that its multipliers give the whole problem."""
    theta = part.lift(inner.theta)
    point = replace(inner, problem=problem, theta=theta)
    guess = inner.multipliers
    if guess is None:
        return in_time(with_bound, point, clock)
    penalty = with_budgets(problem, inner.lam, guess.budget_duals)[0]
    neg_gradient = neg_gradient_of(problem, penalty, guess.rows)
    if has_several_group_norms(penalty):
        norms = shared_among_groups(problem, penalty, theta, neg_gradient, part, guess.norms)
    else:
        norms = norm_subgradients(problem, penalty, theta, neg_gradient)
        for share, own in zip(norms, guess.norms, strict=True):
            share[part.places] = own
    guess = replace(guess, norms=norms, neg_gradient=neg_gradient)
    # The multipliers stay those of the working set, since they show which columns it lacks.
    return replace(with_bound_of(point, guess, clock), multipliers=guess)
