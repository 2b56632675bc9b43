"""Whether a minimizer exists. Backends cannot tell: they stop at some large, arbitrary point."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.linalg import null_space

from lossreg.arrays import Indices, Matrix, Vector, dense, eigh
from lossreg.data.linear_map import LinearMap
from lossreg.errors import InfeasibleError, NoMinimizerError
from lossreg.model.bound_loss import Recession
from lossreg.model.problem import Problem
from lossreg.solvers.conic.unbounded import require_bounded

Limits = tuple[Matrix, Vector, Vector]  # A matrix, and the limits on its product with a direction.

_NEWTON_LIMIT = 4000
_INFEASIBLE = 2  # The status that SciPy gives.
_NULL = 1e-11
# The least curvature, relative to the greatest, at which a Newton step is accurate.
_RESOLVED = 1e-9


class Existence:
    """Checks one problem along a path. The answer is the same for every positive ``lam``."""

    def __init__(self, is_waived: bool) -> None:
        self._known = {False, True} if is_waived else set()
        self._least_bounded = np.inf  # A heavier penalty keeps the objective bounded too.

    def require_bounded(self, problem: Problem, lam: float) -> None:
        """Before any solver starts. Only an objective without a floor needs the check."""
        is_open = problem.floor == -np.inf and problem.is_known and not problem.is_combinatorial
        if is_open and lam < self._least_bounded:
            require_bounded(problem, lam)
            self._least_bounded = lam if problem.varying.floor >= 0 else np.inf

    def require(self, problem: Problem, lam: float, near: Vector | None = None) -> None:
        if (lam > 0) not in self._known:
            require_minimizer(problem, lam, near)
            self._known.add(lam > 0)


def require_minimizer(problem: Problem, lam: float, near: Vector | None = None) -> None:
    """Raise if some allowed, unpenalized direction lowers a row's loss for ever and raises none.

    A linear program looks for one. Its optimum is 0 if there is none, and otherwise at least 1.
    A point ``near`` the infimum usually settles the question without it.
    """
    region = problem.region
    if not problem.is_known:
        return
    held = problem.penalty(lam).covered | (np.isfinite(region.lower) & np.isfinite(region.upper))
    for budget in region.budgets:
        held |= budget.penalty.covered
    free = np.flatnonzero(~held)
    p = len(region.units)
    if not (free < p).any() or (recession := problem.loss.recession) is None:
        return

    rows = _rising_rows(problem, lam)
    columns = problem.design if len(free) == problem.size else problem.design.part(free)
    if near is not None and _is_stationary(problem, columns, free, rows, near):
        return
    if (
        near is not None
        and region.is_everywhere
        and not rows
        and recession.strict.all()
        and np.all(recession.gains @ (columns @ near[free]) > 0)
    ):
        direction: Vector | None = near[free]
    else:
        direction = _recession_direction(problem, free, recession, rows)
    if direction is None:
        return
    used = free[(np.abs(direction) > 1e-9 * np.abs(direction).max()) & (free < p)].tolist()
    names = ", ".join(repr(problem.data.columns.names[j]) for j in used[:8])
    where = " at lam = 0" if problem.has_lam and lam == 0 else ""
    error = NoMinimizerError(
        f"{problem.label} has no minimizer{where}: {_cause(problem, recession)} "
        f"by unpenalized columns ({names}{', ...' * (len(used) > 8)}), so the loss keeps "
        "falling as their coefficients grow. Penalize or bound them."
    )
    error.columns = [problem.data.columns.names[j] for j in used]
    raise error


def _cause(problem: Problem, recession: Recession) -> str:
    data = problem.data
    if data.is_survival:
        return (
            "the partial likelihood is monotone, since the events are separable from the rows "
            "at risk"
        )
    if data.classes is not None:
        return "the classes are separable"
    return f"some rows{' where y is 0' * (not data.y[recession.strict].any())} are separable"


def _rising_rows(problem: Problem, lam: float) -> list[Limits]:
    """The limits within which a direction leaves each penalty of a linear map bounded."""
    penalties = [problem.penalty(lam), *(budget.penalty for budget in problem.region.budgets)]
    terms = [each for penalty in penalties for each in penalty.composites]
    ends = [(each.matrix, *each.function.minimizers()) for each in terms]
    return [(matrix, _far_limit(low), _far_limit(high)) for matrix, low, high in ends]


def _far_limit(limit: Vector) -> Vector:
    return np.where(np.isfinite(limit), 0.0, limit)


def _recession_direction(
    problem: Problem, free: Indices, recession: Recession, rising: list[Limits]
) -> Vector | None:
    from scipy.optimize import milp

    region = problem.region

    gains = sp.csr_array(recession.gains @ problem.design.columns(free))
    rows, gaining = region.rows, 1.0 * recession.strict
    constraints: list[tuple[Any, Any, Any]] = [(gains, 0.0, gaining)]
    constraints += [(matrix[:, free], low, high) for matrix, low, high in rising]
    if len(rows):
        constraints.append(
            (rows.matrix[:, free], _far_limit(rows.function.lower), _far_limit(rows.function.upper))
        )
    bounds = _far_limit(region.lower[free]), _far_limit(region.upper[free])
    found = milp(-gaining @ gains, constraints=constraints, bounds=bounds)
    return None if found.x is None or found.fun > -0.5 else found.x


def _is_stationary(
    problem: Problem, X: LinearMap, free: Indices, rising: list[Limits], theta: Vector
) -> bool:
    """Whether subgradients exist that cancel on the free columns X, with no sign changed.

    By Stiemke's lemma there is then no direction of recession. A Newton step finds such
    subgradients.
    """
    if len(free) > _NEWTON_LIMIT:
        return False
    loss, f, every, basis = problem.loss, problem.fitted(theta), slice(None), np.eye(len(free))
    assert loss.recession is not None
    if held := [dense(matrix[low == high][:, free]) for matrix, low, high in rising]:
        basis = null_space(np.vstack([*held, np.zeros(len(free))]), _NULL)
    plain = loss.hessian(X, 0 * f, every) if loss.is_coupled else X.gram(loss.weight, every)
    values, vectors = eigh(basis.T @ plain @ basis)
    kept = values > _NULL * values.max(initial=0.0)
    for direction in (basis @ vectors[:, ~kept]).T:
        if np.abs(loss.recession.gains @ (X @ direction)).max() > _NULL:
            return False
    basis, (first, second) = basis @ vectors[:, kept] / np.sqrt(values[kept]), loss.derivatives(f)
    values, vectors = eigh(basis.T @ loss.hessian(X, f, every) @ basis)
    if not np.all(values > _RESOLVED * (second / loss.weight).max()):
        return False
    basis = basis @ vectors
    change = X @ (basis @ (first @ X @ basis / values))
    if loss.is_coupled:  # Each chance changes by less than half of itself.
        return bool(np.ptp(change) <= 0.5)
    return bool(np.all((np.abs(second * change) <= np.abs(first) / 2)[loss.recession.strict]))


def require_feasible(problem: Problem) -> None:
    """Raise if no point within the bounds meets the linear constraints."""
    from scipy.optimize import milp

    region, rows = problem.region, problem.region.rows
    constraints = rows.matrix, rows.function.lower, rows.function.upper
    found = milp(
        np.zeros(problem.size), constraints=constraints, bounds=(region.lower, region.upper)
    )
    if found.status == _INFEASIBLE:
        raise InfeasibleError.of(problem.label)
