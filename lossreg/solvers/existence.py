"""Whether a minimizer exists. Backends cannot tell: they stop at some large, arbitrary point."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.linalg import null_space

from lossreg.arrays import Indices, Matrix, Vector, dense, eigh, gram, scale_rows
from lossreg.errors import InfeasibleError, NoMinimizerError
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
    recession = problem.loss.recession
    held = problem.penalty(lam).covered | (np.isfinite(region.lower) & np.isfinite(region.upper))
    for budget in region.budgets:
        held |= budget.penalty.covered
    free = np.flatnonzero(~held)
    p = len(region.units)
    if not recession.any() or not (free < p).any():
        return

    rows = _rising_rows(problem, lam)
    if near is not None and _is_stationary(problem, free, rows, near):
        return
    if (
        near is not None
        and region.is_everywhere
        and not rows
        and np.all(recession * (problem.design.columns(free) @ near[free]) > 0)
    ):
        direction: Vector | None = near[free]
    else:
        direction = _recession_direction(problem, free, recession, rows)
    if direction is None:
        return
    used = free[(np.abs(direction) > 1e-9 * np.abs(direction).max()) & (free < p)].tolist()
    names = ", ".join(repr(problem.data.columns.names[j]) for j in used[:8])
    cause = "some rows" + " where y is 0" * (not problem.data.y[recession != 0].any()) + " are"
    cause = cause if problem.data.classes is None else "the classes are"
    where = " at lam = 0" if problem.has_lam and lam == 0 else ""
    error = NoMinimizerError(
        f"{problem.label} has no minimizer{where}: {cause} "
        f"separable by unpenalized columns ({names}{', ...' * (len(used) > 8)}), so the loss keeps "
        "falling as their coefficients grow. Penalize or bound them."
    )
    error.columns = [problem.data.columns.names[j] for j in used]
    raise error


def _rising_rows(problem: Problem, lam: float) -> list[Limits]:
    """The limits within which a direction leaves each penalty of a linear map bounded."""
    penalties = [problem.penalty(lam), *(budget.penalty for budget in problem.region.budgets)]
    terms = [each for penalty in penalties for each in penalty.composites]
    return [(each.matrix, *map(_far_limit, each.function.minimizers())) for each in terms]


def _far_limit(limit: Vector) -> Vector:
    return np.where(np.isfinite(limit), 0.0, limit)


def _recession_direction(
    problem: Problem, free: Indices, recession: Vector, rising: list[Limits]
) -> Vector | None:
    from scipy.optimize import milp

    region = problem.region

    gains = sp.csr_array(
        scale_rows(np.where(recession == 0, 1.0, recession), problem.design.columns(free))
    )
    rows, gaining = region.rows, np.abs(recession)
    constraints: list[tuple[Any, Any, Any]] = [(gains, 0.0, gaining)]
    constraints += [(matrix[:, free], low, high) for matrix, low, high in rising]
    if len(rows):
        constraints.append(
            (rows.matrix[:, free], _far_limit(rows.function.lower), _far_limit(rows.function.upper))
        )
    bounds = _far_limit(region.lower[free]), _far_limit(region.upper[free])
    found = milp(-gaining @ gains, constraints=constraints, bounds=bounds)
    return None if found.x is None or found.fun > -0.5 else found.x


def _is_stationary(problem: Problem, free: Indices, rising: list[Limits], theta: Vector) -> bool:
    """Whether subgradients exist that cancel on the free columns, with no row's sign changed.

    By Stiemke's lemma there is then no direction of recession. A Newton step finds such
    subgradients.
    """
    if len(free) > _NEWTON_LIMIT:
        return False
    X = problem.design.matrix if len(free) == problem.size else problem.design.columns(free)
    if held := [dense(matrix[low == high][:, free]) for matrix, low, high in rising]:
        X = X @ null_space(np.vstack([*held, np.zeros(len(free))]), _NULL)
        if not X.shape[1]:
            return True
    first, second = problem.loss.derivatives(problem.fitted(theta))
    values, vectors = eigh(gram(X, problem.loss.weight))
    kept = values > _NULL * values[-1]
    if np.abs(X @ vectors[:, ~kept]).max(initial=0.0) > _NULL:
        return False
    basis = vectors[:, kept] / np.sqrt(values[kept])
    values, vectors = eigh(basis.T @ gram(X, second) @ basis)
    if not np.all(values > _RESOLVED * (second / problem.loss.weight).max()):
        return False
    basis = basis @ vectors
    change = X @ (basis @ (first @ X @ basis / values))
    receding = problem.loss.recession != 0
    return bool(np.all((np.abs(second * change) <= np.abs(first) / 2)[receding]))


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
