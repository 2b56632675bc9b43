"""Whether a minimizer exists. Backends cannot tell: they stop at some large, arbitrary point."""

from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.linalg import null_space

from lossreg.arrays import Indices, Matrix, Table, Vector, dense, eigh, scale_rows
from lossreg.clock import NO_LIMIT, Clock, OutOfTimeError
from lossreg.data.linear_map import LinearMap
from lossreg.errors import InfeasibleError, NoMinimizerError, warn
from lossreg.model.bound_loss import Recession
from lossreg.model.problem import Problem
from lossreg.solvers.conic import backends
from lossreg.solvers.conic.formulation import variables_and_constraints
from lossreg.solvers.conic.unbounded import require_bounded
from lossreg.solvers.gap import most_operations
from lossreg.triangular import solve_sparse

Limits = tuple[Matrix, Vector, Vector]  # A matrix, and the limits on its product with a direction.

_NEWTON_LIMIT = 4000  # With more free directions, only the linear program is tried.
_TIME_LIMIT, _INFEASIBLE = 1, 2  # Statuses that SciPy gives.
_NULL = 1e-11  # A smaller singular value or eigenvalue, relative to the greatest, is zero.
# The least curvature, relative to the greatest, at which a Newton step is accurate.
_RESOLVED = 1e-9
_USED = 1e-9  # A smaller entry of a direction, relative to the greatest, is rounding error.
_MOST_STEPS, _LONGEST_STEP = 6, 3.0  # Of Newton's method. The length is in the fitted values.
_MOST_NAMES = 8
_LEAST_SECONDS = 0.1  # For a linear program, so that a small one is always decided.


class Existence:
    """Checks one problem along a path. The answer is the same for every positive ``lam``."""

    def __init__(self, is_waived: bool, clock: Clock = NO_LIMIT) -> None:
        self._clock = clock
        self._checked = {False, True} if is_waived else set()  # Values of ``lam > 0``.
        self._least_bounded = np.inf  # A heavier penalty keeps the objective bounded too.

    def require_bounded(self, problem: Problem, lam: float) -> None:
        """Before any solver starts. Only an objective without a floor needs the check."""
        is_open = problem.floor == -np.inf and problem.is_known and not problem.is_combinatorial
        if is_open and lam < self._least_bounded:
            require_bounded(problem, lam, self._clock)
            self._least_bounded = lam if problem.varying.floor >= 0 else np.inf

    def require(self, problem: Problem, lam: float, near: Vector | None = None) -> None:
        if (lam > 0) not in self._checked:
            require_minimizer(problem, lam, near, self._clock)
            self._checked.add(lam > 0)


def require_minimizer(
    problem: Problem, lam: float, near: Vector | None = None, clock: Clock = NO_LIMIT
) -> None:
    """Raise if some allowed, unpenalized direction lowers a row's loss for ever and raises none."""
    if not problem.is_known or problem.loss.least_squares is not None:
        return
    free = _free_entries(problem, lam)
    if not (free < problem.width).any():
        return
    recession = problem.loss.recession
    if recession is None:
        return
    search = partial(_falling_direction, problem, lam, free, recession, near, clock)
    try:
        direction = clock.finish(search, most_operations(problem))
    except OutOfTimeError:
        warn(f"The time limit ended the check that {problem.label} has a minimizer.")
        return
    if direction is None:
        return
    is_used = np.abs(direction) > _USED * np.abs(direction).max()
    columns = [problem.data.columns.names[j] for j in free[is_used & (free < problem.width)]]
    names = [repr(name) for name in columns[:_MOST_NAMES]]
    if len(columns) > _MOST_NAMES:
        names.append("...")
    where = " at lam = 0" if problem.has_lam and lam == 0 else ""
    error = NoMinimizerError(
        f"{problem.label} has no minimizer{where}: {recession.cause} "
        f"by unpenalized columns ({', '.join(names)}), so the loss keeps "
        "falling as their coefficients grow. Penalize or bound them."
    )
    error.columns = columns
    raise error


def _free_entries(problem: Problem, lam: float) -> Indices:
    """Those that no penalty, budget or pair of bounds keeps finite."""
    region = problem.region
    held = problem.penalty(lam).covered | (np.isfinite(region.lower) & np.isfinite(region.upper))
    for budget in region.budgets:
        held |= budget.penalty.covered
    return np.flatnonzero(~held)


def _falling_direction(
    problem: Problem,
    lam: float,
    free: Indices,
    recession: Recession,
    near: Vector | None,
    clock: Clock,
) -> Vector | None:
    """A point ``near`` the infimum usually decides the question without a linear program."""
    rising = _rising_rows(problem, lam)
    if near is not None:
        columns = problem.design if len(free) == problem.size else problem.design.part(free)
        if _is_stationary(problem, columns, free, rising, near):
            return None
        is_unrestricted = problem.region.is_everywhere and not rising and recession.strict.all()
        if is_unrestricted and np.all(recession.along(columns @ near[free]) > 0):
            return near[free]
    return _recession_direction(problem, free, recession, rising, clock)


def _rising_rows(problem: Problem, lam: float) -> list[Limits]:
    """The limits within which a direction leaves each penalty of a linear map bounded."""
    penalties = [problem.penalty(lam), *(budget.penalty for budget in problem.region.budgets)]
    terms = [each for penalty in penalties for each in penalty.composites]
    ends = [(each.matrix, *each.function.minimizers()) for each in terms]
    return [(matrix, _far_limit(low), _far_limit(high)) for matrix, low, high in ends]


def _far_limit(limit: Vector) -> Vector:
    return np.where(np.isfinite(limit), 0.0, limit)


def _recession_direction(
    problem: Problem, free: Indices, recession: Recession, rising: list[Limits], clock: Clock
) -> Vector | None:
    """By a linear program, whose optimum is 0 if there is none, and otherwise at least 1."""
    region, rows = problem.region, problem.region.rows
    further = recession.gains.shape[1] - problem.n  # Free variables, which follow the direction.
    moves = sp.block_diag([sp.csr_array(problem.design.columns(free)), sp.eye_array(further)])
    gains = sp.csr_array(recession.gains @ moves)
    widen = sp.eye_array(len(free), len(free) + further)
    gaining = recession.strict.astype(float)
    constraints: list[Limits] = [(gains, np.zeros(len(gaining)), gaining)]
    constraints += [(matrix[:, free] @ widen, low, high) for matrix, low, high in rising]
    if len(rows):
        low, high = _far_limit(rows.function.lower), _far_limit(rows.function.upper)
        constraints.append((rows.matrix[:, free] @ widen, low, high))
    lower = np.append(_far_limit(region.lower[free]), np.full(further, -np.inf))
    upper = np.append(_far_limit(region.upper[free]), np.full(further, np.inf))
    found = _linear_program(-gaining @ gains, constraints, (lower, upper), clock)
    if found.x is not None and found.fun <= -0.5:
        return found.x[: len(free)]
    if found.status == _TIME_LIMIT and clock.is_limited:
        raise OutOfTimeError
    return None


def _linear_program(
    costs: Vector, constraints: list[Limits], bounds: tuple[Vector, Vector], clock: Clock
) -> Any:
    from scipy.optimize import LinearConstraint, milp

    options = {"time_limit": max(clock.left, _LEAST_SECONDS)} if clock.is_limited else {}
    limits = [LinearConstraint(*each) for each in constraints]
    return milp(costs, constraints=limits, bounds=bounds, options=options)


def _is_stationary(
    problem: Problem, X: LinearMap, free: Indices, rising: list[Limits], theta: Vector
) -> bool:
    """Whether subgradients exist that cancel on the free columns X, with no sign changed.

    By Stiemke's lemma there is then no direction of recession. A Newton step finds such
    subgradients.
    """
    loss = problem.loss
    assert loss.recession is not None
    f = problem.fitted(theta)
    every = slice(None)
    held = [matrix[low == high][:, free] for matrix, low, high in rising]
    basis = _null_directions(sp.vstack([sp.csr_array((0, len(free))), *held], format="csr"))
    if basis is None or (problem.outputs and len(free) > _NEWTON_LIMIT):
        return False
    if rising and not problem.outputs:
        X = LinearMap(X.matrix @ basis)
        basis = np.eye(basis.shape[1])
    plain = loss.hessian(X, 0 * f, every) if loss.is_coupled else X.gram(loss.weight, every)
    values, vectors = eigh(basis.T @ plain @ basis)
    kept = values > _NULL * values.max(initial=0.0)
    for direction in (basis @ vectors[:, ~kept]).T:
        if np.abs(loss.recession.along(X @ direction)).max() > _NULL:
            return False
    basis = basis @ vectors[:, kept] / np.sqrt(values[kept])
    # Constraints keep theta from being stationary along the free columns, so it takes more steps.
    for _ in range(1 if problem.region.is_everywhere else _MOST_STEPS):
        first, second = loss.derivatives(f)
        values, vectors = eigh(basis.T @ loss.hessian(X, f, every) @ basis)
        if not np.all(values > _RESOLVED * (second / loss.weight).max()):
            return False
        turned = basis @ vectors
        change = X @ (turned @ (first @ X @ turned / values))
        if loss.is_coupled:  # Each chance changes by less than half of itself.
            is_small = np.ptp(change) <= 0.5
        else:
            is_small = np.all((np.abs(second * change) <= np.abs(first) / 2)[loss.recession.strict])
        if is_small:
            return True
        f = f - change / max(np.abs(change).max() / _LONGEST_STEP, 1.0)
    return False


def _null_directions(rows: Matrix) -> Table | None:
    """An orthonormal basis of them, or None if they are too many or rounding error spoils it.

    Rows that end in different columns, as differences do, form a triangle that needs no SVD.
    """
    size = rows.shape[1]
    rows.eliminate_zeros()
    rows = rows[np.diff(rows.indptr) > 0].sorted_indices()
    ends = rows.indptr[1:] - 1
    pivots, chosen = np.unique(rows.indices[ends], return_index=True)
    if size - len(pivots) > _NEWTON_LIMIT:
        return None
    if not len(pivots):
        return np.eye(size)
    placed = sp.csr_array((1 / rows.data[ends[chosen]], (pivots, chosen)), (size, len(ends)))
    starts = dense(sp.eye_array(size, format="csc")[:, np.setdiff1d(np.arange(size), pivots)])
    directions = solve_sparse(placed @ rows, starts, lower=True)
    if not np.isfinite(directions).all():
        return None
    basis = np.linalg.qr(directions)[0]
    products = scale_rows(1 / abs(rows).sum(axis=1), rows) @ basis
    is_unmet = np.abs(products).max(axis=1, initial=0.0) > _NULL
    if is_unmet[chosen].any():
        return None
    return basis @ null_space(products[is_unmet], _NULL) if is_unmet.any() else basis


def require_feasible(problem: Problem, clock: Clock = NO_LIMIT) -> None:
    """Raise if no point within the bounds meets the linear constraints."""
    region, rows = problem.region, problem.region.rows
    constraints = [(rows.matrix, rows.function.lower, rows.function.upper)]
    found = _linear_program(
        np.zeros(problem.size), constraints, (region.lower, region.upper), clock
    )
    if found.status == _INFEASIBLE:
        raise InfeasibleError.of(problem.label)


def require_feasible_budgets(problem: Problem, clock: Clock) -> None:
    """The same with the limits on penalties too, which takes a cone program."""
    frame = variables_and_constraints(problem, np.ones(problem.size), np.zeros(problem.size))[0]
    if backends.is_infeasible(frame.constraints, clock):
        raise InfeasibleError.of(problem.label)
