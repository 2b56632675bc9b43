"""Where a default grid starts: the null model, and the least ``lam`` at which it is optimal."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from lossreg.arrays import EPS, Mask, Matrix, Vector, scale_rows
from lossreg.errors import InfeasibleError
from lossreg.model.composite import Composite
from lossreg.model.mapped import Mapped, ShiftedNorm, is_smooth
from lossreg.model.problem import Problem
from lossreg.results.solution import Solution
from lossreg.solvers.grid import Solve, SolveAny

_RIDGE_START = 0.05  # A ridge path starts where the fit has moved about this far, in units of y.
_PROVEN_NOISE = 1e-9  # In a coefficient of a proven solution.
_UNVERIFIED_NOISE = 1e-5  # In a coefficient that is a backend's own.
_SAME_NORM = 1e-7
_SAME_LAM = 1e-11
_HEAVY = 300.0  # A fit that still moves at this multiple of the estimated first lam never stops.
_JUST_BELOW = 1 - 1e-4
_SEARCH_STEPS = 30
_DAMPING = 1e-13

# Rounding in the null model's gradient: per row, and as a ratio between columns.
_NOISE = 1e-7
_NOISE_GROWTH = 100.0


def first_point(problem: Problem, solve: Solve, solve_other: SolveAny) -> Solution:
    """The solution at the least ``lam`` above which nothing changes, which may be 0.

    The gradient of the null model gives that ``lam`` for a smooth loss under bounds alone. Kinks
    and other constraints make it an estimate, so it is always confirmed or corrected by solving.
    """
    null = null_model(problem, solve_other)
    gradient = net_gradient(problem, null)
    if _is_always_optimal(problem, null, gradient):
        return Solution(problem, 0.0, null, "")
    guess, has_first = estimate(problem, gradient)
    if not has_first:
        return solve(guess)
    if _is_estimate_exact(problem, null):
        return replace(solve(guess), theta=null)

    noise = _PROVEN_NOISE if problem.is_known else _UNVERIFIED_NOISE
    is_feasible = Solution(problem, guess, null, "").is_feasible
    is_mapped = problem.varying.is_mapped and not _l1_suffices(problem)
    if is_mapped or problem.varying.value(null) > 0 or not is_feasible:
        # The null model is then not the one with zero coefficients, so a huge lam must find it.
        far = solve(_HEAVY**2 * guess).theta
        if _distance(problem, far, null) > noise:
            null = far
        if _has_moved(problem, solve(_HEAVY * guess).theta, null, noise):
            has_first = False
            noise = _RIDGE_START
    return _search_first(problem, solve, guess, null, noise, has_first)


def _search_first(
    problem: Problem, solve: Solve, guess: float, null: Vector, noise: float, has_first: bool
) -> Solution:
    """The solution at the ``lam`` below which the fit moves from ``null`` by more than noise."""

    def has_moved(solution: Solution) -> bool:
        return _has_moved(problem, solution.theta, null, noise)

    def finished(solution: Solution) -> Solution:
        """A curved penalty may only approach the null model, which is then slightly worse."""
        at_null = replace(solution, theta=null)
        is_as_good = at_null.value - solution.value <= noise * abs(solution.value)
        return at_null if has_first and is_as_good else solution

    at_guess = solve(guess)
    if not has_moved(at_guess) and has_moved(solve(_JUST_BELOW * guess)):
        return finished(at_guess)
    below = at_guess
    for _ in range(_SEARCH_STEPS):
        if has_moved(below):
            break
        below = solve(below.lam / 2)
    else:
        return at_guess
    # Dinkelbach's iteration: move to the lam where the null model ties with the last solution.
    for _ in range(_SEARCH_STEPS):
        saving = _saving(problem, null, below.theta)
        tie = saving / (problem.varying.value(below.theta) - problem.varying.value(null))
        if tie <= (1 + _SAME_LAM) * below.lam:
            return finished(below)
        below = solve(tie)
        if not has_moved(below):
            return finished(below)
    return below


def _saving(problem: Problem, null: Vector, theta: Vector) -> float:
    """How much lower the objective without ``lam`` is at ``theta``.

    A smooth loss counts by its tangent at the null model. The tie is then the first ``lam`` itself
    as soon as ``theta`` lies in the direction in which the path starts.
    """
    if not (problem.is_known and problem.loss.is_differentiable):
        return problem.value(null, 0.0) - problem.value(theta, 0.0)
    f = problem.fitted(null)
    of_loss = -float(problem.loss.gradient(f) @ problem.fitted(theta - null))
    return of_loss + problem.fixed.value(null) - problem.fixed.value(theta)


def _distance(problem: Problem, theta: Vector, null: Vector) -> float:
    return float(np.abs(theta - null)[problem.varying.involved].max(initial=0.0))


def _has_moved(problem: Problem, theta: Vector, null: Vector, noise: float) -> bool:
    null_norm = problem.varying.value(null)
    has_grown = problem.varying.value(theta) > null_norm + _SAME_NORM * abs(null_norm)
    return has_grown and _distance(problem, theta, null) > noise


def null_model(problem: Problem, solve: SolveAny) -> Vector:
    """The solution with everything that ``lam`` penalizes held as near to zero as it can be."""
    region, held = problem.region, problem.varying.involved
    if _is_zero_stationary(problem, held):
        return region.projected_zero
    lower, upper = (
        np.where(held, region.projected_zero, side) for side in (region.lower, region.upper)
    )
    try:
        return solve(
            problem.without_lam().within(replace(region, lower=lower, upper=upper)), 0.0
        ).theta
    except InfeasibleError:
        return region.projected_zero


def _is_zero_stationary(problem: Problem, held: Mask) -> bool:
    """Whether zero is the null model, as it is for least squares on centred y."""
    loss, region = problem.loss, problem.region
    if not (problem.is_known and loss.is_differentiable and region.is_everywhere):
        return False
    u = loss.gradient(np.zeros(problem.n))
    is_centred = np.abs(problem.by_row(u).sum(axis=0)).max() <= EPS * np.abs(u).sum()
    return bool(held.all() or (held[: problem.width].all() and is_centred))


def first_lam(problem: Problem, solve: SolveAny) -> float:
    return estimate(problem, net_gradient(problem, null_model(problem, solve)))[0]


def estimate(problem: Problem, neg_gradient: Vector) -> tuple[float, bool]:
    """The first ``lam`` by the null model's gradient, and whether the fit is fixed above it."""
    varying = problem.varying
    l1, l2 = varying.separable.l1, varying.separable.l2
    of_l1 = float(np.max(np.abs(neg_gradient[l1 > 0]) / l1[l1 > 0], initial=0.0))
    if _l1_suffices(problem):
        return of_l1 or 1.0, True
    gauges = [of_l1, *(norm.gauge(neg_gradient) for norm in varying.norms)]
    gauges += [
        np.abs(neg_gradient / user.column_sizes()).max() / user.function.factor
        for user in varying.written
    ]
    smooth = [each for each in varying.composites if is_smooth(each.function)]
    kinked = [each for each in varying.composites if not is_smooth(each.function)]
    gauges += [_mapped_gauge(each, neg_gradient) for each in kinked]
    if smooth and not (kinked or varying.norms or varying.written or l1.any()):
        move = _smoothed_move(smooth, l2, neg_gradient)
        of_tails = [_gauge_of_tails(each, neg_gradient) for each in smooth]
        return max(_first_ridge(problem, problem.fitted(move)), *of_tails) or 1.0, False
    # Beside a kink, smoothing starts far lower than alone. It is left to the search.
    ridge = (l2 > 0) & ~replace(varying, separable=replace(varying.separable, l2=0 * l2)).covered
    drift = problem.fitted(ridge * neg_gradient / np.where(ridge, 2 * l2, 1.0))
    return float(max(*gauges, _first_ridge(problem, drift))) or 1.0, not ridge.any()


def _l1_suffices(problem: Problem) -> bool:
    """Whether a heavy L1 term holds all the penalized entries at zero, where the rest is least."""
    varying = problem.varying
    if varying.written or (varying.involved & (varying.separable.l1 == 0)).any():
        return False
    return varying.value(np.zeros(problem.size)) <= varying.floor


def _mapped_gauge(term: Composite[Mapped], gradient: Vector) -> float:
    """The first ``lam`` of ``g(A theta)``, from the least multipliers that balance the gradient."""
    function = term.function
    u = _least_multipliers(term, gradient)
    if isinstance(function, ShiftedNorm):
        return function.gauge(u)
    return float(np.abs(u / function.weight).max())


def _gauge_of_tails(term: Composite[Mapped], gradient: Vector) -> float:
    """The same for a smooth g whose slope is bounded, as Huber's is. Far out, it acts as L1."""
    low, high = term.function.dual_bounds
    if np.isinf(low).all() and np.isinf(high).all():
        return 0.0
    u = _least_multipliers(term, gradient)
    limits = np.where(u > 0, high, low)
    return float(np.max(u[limits != 0] / limits[limits != 0], initial=0.0))


def _least_multipliers(term: Composite[Mapped], gradient: Vector) -> Vector:
    return term.function.weight * (term.matrix @ _pseudo_inverse(_cross_products(term))(gradient))


def _smoothed_move(terms: list[Composite[Mapped]], l2: Vector, neg_gradient: Vector) -> Vector:
    """How far the coefficients move against a heavy sum of quadratic terms, times ``lam``."""
    solve = _pseudo_inverse(sum(map(_cross_products, terms), sp.diags_array(l2)))
    rough = solve(neg_gradient)
    pulls = [(each.function.weight * (each.matrix @ rough)) @ each.matrix for each in terms]
    return solve(sum(pulls, l2 * rough)) / 2


def _cross_products(term: Composite[Mapped]) -> Matrix:
    return term.matrix.T @ scale_rows(term.function.weight, term.matrix)


def _pseudo_inverse(products: Matrix) -> Callable[[Vector], Vector]:
    """Slight damping stands in for it. A product with the rows takes out their null space."""
    from scipy.sparse.linalg import factorized

    damping = _DAMPING * (products.diagonal().max() or 1.0) * sp.eye_array(products.shape[0])
    return factorized(sp.csc_array(products + damping))


def _first_ridge(problem: Problem, drift: Vector) -> float:
    """``drift`` is the change in the fitted values, times ``lam``."""
    if problem.layout.has_intercept:
        drift = drift - np.average(drift, weights=problem.loss.weight)
    return float(np.sqrt(np.mean(drift**2))) / _RIDGE_START


def net_gradient(problem: Problem, theta: Vector) -> Vector:
    """Minus the gradient at the null model, less what the fixed penalty and the bounds absorb.

    The unpenalized entries should be zero. If no other is far larger, all of it is noise.
    """
    neg_gradient = -problem.loss.gradient(problem.fitted(theta)) @ problem.design
    fixed, region = problem.fixed.separable, problem.region
    neg_gradient -= 2 * fixed.l2 * theta
    neg_gradient -= np.clip(
        neg_gradient,
        np.where(theta <= region.lower, -np.inf, -fixed.l1),
        np.where(theta >= region.upper, np.inf, fixed.l1),
    )
    if problem.loss.is_differentiable and region.is_box and problem.fixed.is_separable:
        error = np.abs(neg_gradient[~problem.varying.involved]).max(initial=0.0)
        noise = min(_NOISE_GROWTH * error, _NOISE * problem.n)
        noise += problem.fit_rounding(theta) * (problem.curvature(theta) or problem.n)
        if np.abs(neg_gradient).max() <= noise:
            return np.zeros(problem.size)
    return neg_gradient


def _is_always_optimal(problem: Problem, null: Vector, gradient: Vector) -> bool:
    """Whether the null model is optimal even at ``lam = 0``, as when it leaves no loss."""
    at_zero = Solution(problem, 0.0, null, "")
    if not problem.is_known or not at_zero.is_feasible:
        return False
    if problem.varying.value(null) > problem.varying.floor:
        return False
    if problem.loss.is_differentiable and not (gradient.any() or problem.fixed.composites):
        return True
    return not problem.loss.is_differentiable and at_zero.value - problem.floor <= at_zero.rounding


def _is_estimate_exact(problem: Problem, null: Vector) -> bool:
    varying = problem.varying
    kinks = int(varying.separable.l1.any()) + len(varying.norms)
    smooth = problem.is_known and problem.loss.is_differentiable and problem.region.is_box
    is_mapped = varying.composites or problem.fixed.composites
    return (
        smooth
        and kinks == 1
        and not (problem.fixed.norms or is_mapped)
        and varying.value(null) == 0
    )
