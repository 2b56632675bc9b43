"""Tests and intervals for a refit, given that the lasso or the elastic net selected its columns.

For least squares, a coefficient of the refit is ``eta @ y``. What is independent of it stays fixed
as y moves along the covariance of y with it, which is ``eta`` itself if the noise is alike in all
rows. The homotopy traces the solution along that line at fixed ``lam``. The coefficient is normal,
and truncated to the stretches on which the same columns are selected, with any signs (Lee, Sun, Sun
and Taylor, 2016).

For another likelihood, the homotopy runs on its quadratic expansion at the fit (Taylor and
Tibshirani, 2018). The statistic is still the refit, with the curvature there. Their estimate, one
Newton step from the fit, stays biased where the penalty has shrunk a strong coefficient.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from lossreg.arrays import Indices, Matrix, Table, Vector, dense, gram, reduce_tall
from lossreg.data.columns import Columns
from lossreg.data.dataset import Preparation
from lossreg.data.sample import Sample
from lossreg.model.least_squares import penalized_least_squares
from lossreg.model.problem import Problem
from lossreg.model.separable import Separable
from lossreg.results.inference import Point, Request, Tests, jacobian
from lossreg.results.information import Information, WorkingRows, information_at, summed
from lossreg.results.solution import Resolver, Solution
from lossreg.results.truncated import Inference, Side, infer

MOST_CONDITIONED = 100  # The cost grows with at least the square of the number of terms.
_MOST_COUPLED_ENTRIES = 2e7  # Those of the dense root of a coupled loss's Hessian.
_FULL_FIT_OPERATIONS = 1e10
_DEPENDENT = 1e-6  # A singular value, relative to the largest, that leaves products four digits.
_TIED = 1e-9  # A column whose gradient is this near to its penalty is about to enter.
# How far y is moved, in standard deviations of a coefficient.
_FIRST_REACH = 10.0
_MOST_TOWARDS_ZERO = 40.0
_GROWTHS = 1.0, 8.0, 64.0
_MOST_FOLLOWED_IF_WIDE = 10
_USUAL_QUANTILE = 0.975


class NoConditioningError(ValueError):
    """Says why there are no conditional intervals."""


class Selection(NamedTuple):
    """The solution that selected some terms, on the same rows as their summary."""

    solution: Solution
    solver: Resolver

    @property
    def is_by_lasso(self) -> bool:
        """Whether ``L1`` or ``ElasticNet`` selected, with no constraint but columns left out."""
        problem = self.solution.problem
        is_other_rule = problem.is_combinatorial or problem.bounds_gradient
        # A procedure such as LAR minimizes nothing, and so has no bound.
        if is_other_rule or self.solution.bound is None or not problem.region.is_box:
            return False
        lower, upper = problem.region.lower, problem.region.upper
        is_unbounded = (np.isinf(lower) & np.isinf(upper)) | ((lower == 0) & (upper == 0))
        penalty = problem.penalty(self.solution.lam)
        return bool(is_unbounded.all() and penalty.is_separable and penalty.separable.l1.any())


class Conditional(NamedTuple):
    tests: Tests
    noise: str  # Where the size of the noise came from, as a sentence. It may be empty.


class _Expansion(NamedTuple):
    """The likelihood near one point, and the least-squares problem that stands for it there."""

    information: Information
    rows: WorkingRows

    @classmethod
    def of(cls, problem: Problem, theta: Vector, index: Indices, errors: str) -> "_Expansion":
        information = information_at(problem, theta, index)
        return cls(information, information.working_rows(errors))

    def like(self, changes: Table, other: WorkingRows) -> Table:
        """Changes in its target that move the gradient as those in the other rows' target do."""
        forces = other.weight[:, None] * changes
        if self.information.problem.loss.is_coupled:
            return self.rows.with_gradients(other.matrix.T @ forces)
        return forces / self.rows.weight[:, None]


class _Noise(NamedTuple):
    root: Matrix  # The working target has the covariance ``root @ root.T``.
    freedom: float  # That of the t distribution that an ordinary test would have.
    source: str


def conditional_tests(
    selection: Selection, refit: Point, errors: str, request: Request
) -> Conditional:
    """For any intercept, and then the selected coefficients. ``errors`` is not ``"auto"``."""
    solution = selection.solution
    problem = solution.problem
    used = np.flatnonzero(solution.theta[: problem.width])
    _require_scope(selection, len(used))
    candidates = np.flatnonzero(problem.region.lower < problem.region.upper)
    active = np.searchsorted(candidates, problem.layout.with_intercept(used))
    at_fit = _Expansion.of(problem, solution.theta, candidates, errors)
    at_refit = _Expansion.of(refit.problem, refit.theta, candidates, errors)
    rows = at_refit.rows
    etas = rows.matrix[:, active] @ (_inverse_products(rows, active) @ jacobian(problem, used)[0].T)

    noise = _noise(at_fit, at_refit, active, errors, request)
    loadings = noise.root.T @ (rows.weight[:, None] * etas)
    deviations = np.linalg.norm(loadings, axis=0)
    if not np.all((deviations > 0) & np.isfinite(deviations)):
        raise NoConditioningError("the residuals do not show the size of the noise")
    widening = _widening(noise.freedom)
    directions = at_fit.like(widening * (noise.root @ (loadings / deviations)), rows)

    penalty = problem.penalty(solution.lam).separable.take(candidates)
    start = _exact_start(at_fit.rows, penalty, solution.theta[candidates], active)
    estimates = refit.estimates(used)
    deviations *= widening
    found = _truncated_tests(
        selection.solver, start, directions, estimates / deviations, request.level
    )
    p_values, low, high, _ = np.array(found).T
    tests = Tests(p_values, estimates + deviations * low, estimates + deviations * high)
    return Conditional(tests, noise.source)


def _require_scope(selection: Selection, count: int) -> None:
    problem = selection.solution.problem
    if problem.outputs:
        raise NoConditioningError("they need a loss with one output")
    if problem.loss.is_lazy:
        raise NoConditioningError("they need the rows in memory, and X is a Dask input")
    if not problem.loss.is_differentiable:
        raise NoConditioningError("they need a smooth likelihood")
    if not selection.solution.is_within(selection.solver.tol):
        raise NoConditioningError("the fit is not optimal, so the lasso may select other terms")
    if count > MOST_CONDITIONED:
        raise NoConditioningError(f"they are computed for at most {MOST_CONDITIONED} terms")
    entries = min(problem.n, problem.size) * max(problem.n, problem.size)
    if problem.loss.is_coupled and entries > _MOST_COUPLED_ENTRIES:
        raise NoConditioningError("this loss needs a dense copy of X for them, and X is too large")


def _inverse_products(rows: WorkingRows, active: Indices) -> Table:
    blank = np.zeros(len(rows.weight))
    root = reduce_tall(rows.matrix[:, active], np.sqrt(rows.weight), blank)[:, :-1]
    _, values, right = np.linalg.svd(root, full_matrices=False)
    if len(values) < len(active) or values[-1] <= _DEPENDENT * values[0]:
        raise NoConditioningError(
            "the selected columns are linearly dependent, so their refit is not determined"
        )
    return (right.T / values**2) @ right


def _noise(
    at_fit: _Expansion, at_refit: _Expansion, active: Indices, errors: str, request: Request
) -> _Noise:
    """That of the working target at the refit.

    The refit's own residuals are too small where it has picked a few of very many columns.
    """
    information, rows = at_refit
    problem = information.problem
    if errors != "robust" and (request.sigma is not None or not information.likelihood.has_scale):
        variance = information.known_variance(request.sigma)
        return _Noise(sp.diags_array(np.sqrt(variance / rows.weight)), np.inf, "")
    n = problem.data.weight.sum() if errors == "counts" else problem.data.observed_rows
    is_tall = n >= 2 * len(information.index)
    if problem.loss.is_coupled:
        scores = (at_refit if is_tall else at_fit).information.scores()
        if request.clusters is not None:
            scores = summed(request.clusters, scores)
        source = "the refit" if is_tall else "the penalized fit"
        return _Noise(rows.with_gradients(dense(scores).T), np.inf, source)
    if is_tall:
        residuals, rank, source = _full_residuals(rows, len(active))
    else:
        residuals = at_refit.like(at_fit.rows.residuals[:, None], at_fit.rows)[:, 0]
        rank = len(active)
        source = "the penalized fit"
    if n <= rank:
        raise NoConditioningError("no rows are left over to show the size of the noise")
    if errors != "robust":
        variance = float(rows.weight @ residuals**2) / (n - rank)
        return _Noise(sp.diags_array(np.sqrt(variance / rows.weight)), n - rank, source)
    places = np.arange(len(residuals))
    clusters = places if request.clusters is None else request.clusters
    count = clusters.max() + 1
    factor = count / (count - 1) * (n - 1) / (n - rank)
    root = sp.csr_array((np.sqrt(factor) * residuals, (places, clusters)))
    return _Noise(root, min(n - rank, count - 1), source)


def _full_residuals(rows: WorkingRows, count: int) -> tuple[Vector, int, str]:
    """Those of the fit on all columns, its rank and its name. If it is too large, the refit's."""
    length, size = rows.matrix.shape
    if length * size**2 > _FULL_FIT_OPERATIONS:
        return rows.residuals, count, "the refit"
    products = (rows.weight * rows.residuals) @ rows.matrix
    step, _, rank, _ = np.linalg.lstsq(gram(rows.matrix, rows.weight), products, _DEPENDENT**2)
    return rows.residuals - rows.matrix @ step, int(rank), "the fit on all columns"


def _widening(freedom: float) -> float:
    """An estimated noise is taken to be larger, as Student's 95% interval takes it to be."""
    from scipy.special import ndtri, stdtrit

    return float(stdtrit(freedom, _USUAL_QUANTILE) / ndtri(_USUAL_QUANTILE))


def _exact_start(rows: WorkingRows, penalty: Separable, theta: Vector, active: Indices) -> Solution:
    """The penalized least-squares problem whose solution is the fit, with no solver's error left.

    At a knot, ``lam`` was set by the column that is about to enter. So it is left out, as is a copy
    of a selected column: neither is evidence about y.
    """
    columns = rows.matrix[:, active]
    target = rows.residuals + columns @ theta[active]
    products = gram(columns, rows.weight) + np.diag(2 * penalty.l2[active])
    pull = penalty.l1[active] * np.sign(theta[active])
    exact = np.linalg.solve(products, (rows.weight * target) @ columns - pull)
    theta = theta.copy()
    if np.all(exact * pull >= 0):
        theta[active] = exact
    gradient = (rows.weight * (columns @ theta[active] - target)) @ rows.matrix
    is_kept = np.abs(gradient) < (1 - _TIED) * penalty.l1
    is_kept[active] = True
    kept = np.flatnonzero(is_kept)
    matrix = rows.matrix if is_kept.all() else rows.matrix[:, kept]
    data = Preparation(False, False)(Sample(matrix, Columns(range(len(kept))), target, rows.weight))
    problem = penalized_least_squares("the quadratic expansion", penalty.take(kept), data)
    return Solution(problem, 1.0, problem.from_user(theta[kept], 0.0), "")


def _truncated_tests(
    solver: Resolver, start: Solution, directions: Table, excesses: Vector, level: float
) -> list[Inference]:
    """Each term is traced past both means, its own and zero, and further while that matters.

    On wide data the line leads through as many columns as there are rows, so only a few terms are
    followed far. What lies beyond could only narrow an interval.
    """
    towards_zero = np.clip(2 * np.array([-excesses, excesses]), 0.0, _MOST_TOWARDS_ZERO)
    reaches = _FIRST_REACH + towards_zero.T
    found: dict[int, Inference] = {}
    terms = list(range(len(excesses)))
    for growth in _GROWTHS:
        lengths = growth * reaches * [1.0, -1.0]
        moves = (length * directions[:, k] for k in terms for length in lengths[k])
        traces = solver.along_directions(start, moves)
        for k in terms:
            pairs = zip(np.abs(lengths[k]), traces, strict=False)
            above, below = (Side.of(length * knots, keeps) for length, (knots, keeps) in pairs)
            found[k] = infer(above, below, excesses[k], level)
        terms = [k for k in terms if not found[k].is_exact]
        is_wide = start.problem.size > start.problem.n
        if not terms or (is_wide and len(terms) > _MOST_FOLLOWED_IF_WIDE):
            break
    return list(found.values())
