"""Estimates of the dual solution. The certificate makes them feasible, so none has to be right."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lossreg.arrays import EPS, Vector, stack_rows
from lossreg.model.composite import Composite
from lossreg.model.norms import GroupNorm, Norm
from lossreg.model.pieces import ON_KINK
from lossreg.model.problem import Problem
from lossreg.model.regularizer import Regularizer
from lossreg.model.subgradient import choose_subgradient, loss_subdifferential

_MOST_SWEEPS = 30


@dataclass(frozen=True, eq=False)
class Multipliers:
    rows: Vector  # For the rows of the problem's ``mapped_terms``, one term after the other.
    budget_duals: tuple[float, ...]  # One for each budget. Those left out count as zero.
    norms: tuple[Vector, ...]  # For the norms of the penalty, then those of each budget.
    neg_gradient: Vector | None = None  # ``-rows @ design``, if a solver has computed it already.
    fitted: Vector | None = None  # Where the loss has this gradient, if that is not at the point.


def with_budgets(
    problem: Problem, lam: float, budget_duals: tuple[float, ...]
) -> tuple[Regularizer, float]:
    """The Lagrangian of the budgets: the penalty plus ``dual * budget``, and ``dual @ limits``."""
    penalty = problem.penalty(lam)
    limit_terms = 0.0
    for budget, dual in zip(problem.region.budgets, budget_duals, strict=False):
        penalty += budget.penalty.times(max(dual, 0.0))
        limit_terms += max(dual, 0.0) * budget.limit
    return penalty, limit_terms


def neg_gradient_of(problem: Problem, penalty: Regularizer, u: Vector) -> Vector:
    """From the multipliers of the rows of all the mapped terms."""
    total = np.zeros(problem.size)
    for term in problem.mapped_terms(penalty):
        total = total - u[: len(term)] @ term.map
        u = u[len(term) :]
    return total


def from_rows(
    problem: Problem,
    penalty: Regularizer,
    theta: Vector,
    u: Vector,
    budget_duals: tuple[float, ...] = (),
    known: Mapping[int, Vector] | None = None,
) -> Multipliers:
    """The rows' multipliers ``u``, with the subgradients that they leave to the norms.

    Those of some norms may be ``known`` already, by their places.
    """
    if not penalty.norms:
        return Multipliers(u, budget_duals, ())
    neg_gradient = neg_gradient_of(problem, penalty, u)
    known = known or {}
    others = replace(penalty, norms=tuple(x for k, x in enumerate(penalty.norms) if k not in known))
    shares = iter(norm_subgradients(problem, others, theta, neg_gradient - sum(known.values())))
    norms = (known[k] if k in known else next(shares) for k in range(len(penalty.norms)))
    return Multipliers(u, budget_duals, tuple(norms))


def read_multipliers(
    problem: Problem,
    lam: float,
    theta: Vector,
    budget_duals: tuple[float, ...],
    on_kink: float = ON_KINK,
    gradient: Vector | None = None,
) -> Multipliers:
    """The multipliers that the KKT conditions imply, if ``theta`` is optimal up to rounding error.

    A row on a kink and an active linear constraint have an interval of multipliers. They are chosen
    so that the negative gradient lies in the subdifferential of the penalty and the bounds.
    ``gradient`` is that of a smooth loss, if it is known more accurately than ``theta`` gives it.
    """
    region = problem.region
    penalty = with_budgets(problem, lam, budget_duals)[0]
    terms = problem.mapped_terms(penalty)
    if gradient is None and problem.loss.is_differentiable:
        gradient = problem.loss.gradient(problem.fitted(theta))
    if gradient is not None and len(terms) == 1:
        return from_rows(problem, penalty, theta, gradient, budget_duals)
    parts = [mapped_subdifferential(problem, term, theta, on_kink) for term in terms[1:]]
    if gradient is None:
        parts.insert(0, loss_subdifferential(problem, theta, on_kink))
    intervals = np.hstack(parts)
    own = np.array(penalty.separable.within(region.lower, region.upper).subdifferential(theta))
    boxes = [np.array(norm.subdifferential(theta)) for norm in penalty.norms]
    low, high = own + sum(boxes)
    known = np.zeros(0)
    if gradient is not None:  # Only the other terms have multipliers to choose.
        known = gradient
        terms = terms[1:]
        low, high = np.array([low, high]) + known @ problem.design
    A = extended = stack_rows([term.matrix for term in terms])
    if len(boxes) == 1 and np.any(intervals[0] < intervals[1]):
        # A norm's subgradients v also satisfy v @ theta = norm(theta), which adds one equation.
        tied = (boxes[0][0] < boxes[0][1]) & (theta != 0)
        if tied.any():
            total = np.sort(own[:, tied] * theta[tied], axis=0).sum(axis=1)
            total += penalty.norms[0].value(theta)
            total += known @ problem.fitted(tied * theta) if len(known) else 0.0
            extended = stack_rows([A.T, (A @ (tied * theta))[None, :]]).T
            low, high = np.append(low, total[0]), np.append(high, total[1])
    u = np.append(known, choose_subgradient(extended, (intervals[0], intervals[1]), -high, -low))
    return from_rows(problem, penalty, theta, u, budget_duals)


def mapped_subdifferential(
    problem: Problem, term: Composite[Any], theta: Vector, on_kink: float = ON_KINK
) -> tuple[Vector, Vector]:
    """The least and the greatest multiplier of each row of a penalty or of the constraints."""
    reach = on_kink * (np.abs(term.matrix) @ np.abs(theta) + problem.region.extent.min())
    return term.function.subdifferential(term.map @ theta, reach)


def norm_subgradients(
    problem: Problem, penalty: Regularizer, theta: Vector, neg_gradient: Vector
) -> tuple[Vector, ...]:
    """A subgradient of each norm, to match what the separable part leaves of ``neg_gradient``.

    Several norms take turns at what the others leave. That is block coordinate descent on the dual
    of their proximal operator, which ends at once for nested groups if the smaller go first.
    """
    norms, region = penalty.norms, problem.region
    if not norms:
        return ()
    boxed = penalty.separable.within(region.lower, region.upper)
    low, high = boxed.subdifferential(theta)
    rest = neg_gradient - np.clip(neg_gradient, low, high)
    projections = [norm.nearest_subgradient(theta) for norm in norms]
    if len(norms) == 1:
        share = projections[0](rest)
        is_capped = ((theta > 0) & (high == np.inf)) | ((theta < 0) & (low == -np.inf))
        is_floored = ((theta > 0) & (low == -np.inf)) | ((theta < 0) & (high == np.inf))
        if is_capped.any() or is_floored.any():
            most = np.where(is_floored, np.inf, neg_gradient - np.where(theta > 0, low, high))
            share = norms[0].completed(theta, share, is_capped | is_floored, most)
        return (share,)
    shares = [nearest(np.zeros(len(rest))) for nearest in projections]
    rest -= sum(shares)
    order = np.argsort([_mean_group_size(norm) for norm in norms], stable=True)
    settled = EPS * np.abs(neg_gradient).max()
    for _ in range(_MOST_SWEEPS):
        before = rest
        for k in order:
            wanted = rest + shares[k]
            shares[k] = projections[k](wanted)
            rest = wanted - shares[k]
        if np.abs(rest - before).max() <= settled:
            break
    return tuple(shares)


def _mean_group_size(norm: Norm) -> float:
    if not (isinstance(norm, GroupNorm) and norm.covered.any()):
        return np.inf
    return np.count_nonzero(norm.covered) / len(np.unique(norm.group[norm.covered]))
