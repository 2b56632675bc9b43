"""Tests and intervals for a refit, given that the lasso or the elastic net selected its columns.

For least squares, a coefficient of the refit is ``eta @ y``. What is independent of it stays fixed
as y moves along the covariance of y with it, which is ``eta`` itself if the noise is alike in all
rows. The homotopy traces the solution along that line at fixed ``lam``. The coefficient is normal,
and truncated to the stretches on which the same columns are selected, with any signs (Lee, Sun, Sun
and Taylor, 2016). Another likelihood is replaced by its quadratic expansion at the fit (Taylor and
Tibshirani, 2018).
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from lossreg.arrays import Indices, Mask, Matrix, Table, Vector, gram, reduce_tall
from lossreg.data.columns import Columns
from lossreg.data.dataset import Preparation
from lossreg.data.sample import Sample
from lossreg.model.least_squares import penalized_least_squares
from lossreg.model.problem import ConvexProblem, Problem
from lossreg.model.separable import Separable
from lossreg.results.inference import Request, Tests, jacobian
from lossreg.results.information import Information, WorkingRows, information_at
from lossreg.results.solution import Resolver, Solution
from lossreg.results.truncated import Truncation

MOST_CONDITIONED = 100  # The cost grows with the fourth power of the number of terms.
_MOST_COUPLED_ENTRIES = 2e7  # Those of the dense root of a coupled loss's Hessian.
_FULL_FIT_OPERATIONS = 1e10
_DEPENDENT = 1e-6  # A singular value, relative to the largest, that leaves products four digits.
_TIED = 1e-9  # A column whose gradient is this near to its penalty is about to enter.
_NEGLIGIBLE = 40.0  # No normal mass lies so many standard deviations beyond a mean.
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
        if not hasattr(self.solver, "along_directions"):
            return False
        if not (isinstance(problem, ConvexProblem) and problem.region.is_box):
            return False
        lower, upper = problem.region.lower, problem.region.upper
        is_unbounded = (np.isinf(lower) & np.isinf(upper)) | ((lower == 0) & (upper == 0))
        penalty = problem.penalty(self.solution.lam)
        return bool(is_unbounded.all() and penalty.is_separable and penalty.separable.l1.any())


class Conditional(NamedTuple):
    tests: Tests
    noise: str  # Where the size of the noise came from, as a sentence. It may be empty.


class _Noise(NamedTuple):
    root: Matrix  # The working target has the covariance ``root @ root.T``.
    freedom: float  # That of the t distribution that an ordinary test would have.
    source: str


def conditional_tests(selection: Selection, errors: str, request: Request) -> Conditional:
    """For any intercept, and then the selected coefficients. ``errors`` is not ``"auto"``."""
    solution = selection.solution
    problem = solution.problem
    used = np.flatnonzero(solution.theta[: problem.width])
    _require_scope(selection, len(used))
    candidates = np.flatnonzero(problem.region.lower < problem.region.upper)
    information = information_at(problem, solution.theta, candidates)
    rows = information.working_rows(errors)
    theta = solution.theta[candidates]
    active = np.searchsorted(candidates, problem.layout.with_intercept(used))
    inverse = _inverse_products(rows, active)
    columns = rows.matrix[:, active]
    refit = theta[active] + inverse @ ((rows.weight * rows.residuals) @ columns)
    etas = columns @ (inverse @ jacobian(problem, used)[0].T)

    noise = _noise(information, rows, active, errors, request)
    loadings = noise.root.T @ (rows.weight[:, None] * etas)
    deviations = np.linalg.norm(loadings, axis=0)
    if not np.all((deviations > 0) & np.isfinite(deviations)):
        raise NoConditioningError("the residuals do not show the size of the noise")
    widening = _widening(noise.freedom)
    directions = widening * (noise.root @ (loadings / deviations))
    deviations *= widening

    penalty = problem.penalty(solution.lam).separable.take(candidates)
    start = _exact_start(rows, penalty, theta, active)
    signed = (sign * direction for direction in directions.T for sign in (1.0, -1.0))
    traced = list(selection.solver.along_directions(start, signed))
    estimates = _in_user_units(problem, used, refit)
    tests = _truncated_tests(traced, estimates, deviations, request.level)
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
    information: Information, rows: WorkingRows, active: Indices, errors: str, request: Request
) -> _Noise:
    problem, likelihood = information.problem, information.likelihood
    if errors != "robust" and (request.sigma is not None or not likelihood.has_scale):
        variance = information.known_variance(request.sigma)
        return _Noise(sp.diags_array(np.sqrt(variance / rows.weight)), np.inf, "")
    if problem.loss.is_coupled:
        return _Noise(information.score_root(rows, request.clusters), np.inf, "")
    n = problem.data.weight.sum() if errors == "counts" else problem.data.observed_rows
    residuals, rank, source = _residuals(rows, active, n)
    if n <= rank:
        raise NoConditioningError("no rows are left over to show the size of the noise")
    if errors != "robust":
        variance = rows.weight @ residuals**2 / (n - rank)
        return _Noise(sp.diags_array(np.sqrt(variance / rows.weight)), n - rank, source)
    places = np.arange(len(residuals))
    clusters = places if request.clusters is None else request.clusters
    count = clusters.max() + 1
    factor = count / (count - 1) * (n - 1) / (n - rank)
    root = sp.csr_array((np.sqrt(factor) * residuals, (places, clusters)))
    return _Noise(root, min(n - rank, count - 1), source)


def _residuals(rows: WorkingRows, active: Indices, n: float) -> tuple[Vector, int, str]:
    """Those that show the noise, the rank of their fit, and its name.

    The refit's own are too small where it has picked a few of very many columns.
    """
    length, size = rows.matrix.shape
    if n < 2 * size:
        return rows.residuals, len(active), "the penalized fit"
    is_affordable = length * size**2 <= _FULL_FIT_OPERATIONS
    X = rows.matrix if is_affordable else rows.matrix[:, active]
    products = (rows.weight * rows.residuals) @ X
    step, _, rank, _ = np.linalg.lstsq(gram(X, rows.weight), products, _DEPENDENT**2)
    source = "the fit on all columns" if is_affordable else "the refit"
    return rows.residuals - X @ step, int(rank), source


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


def _in_user_units(problem: Problem, used: Indices, values: Vector) -> Vector:
    coef, intercept = problem.point_to_user(values, problem.layout.with_intercept(used))
    return np.append(intercept, coef[used]) if problem.layout.has_intercept else coef[used]


def _truncated_tests(
    traced: list[tuple[Vector, Mask]], estimates: Vector, deviations: Vector, level: float
) -> Tests:
    """Each term has two traces, up and down. It is blank if rounding cut one of them short."""
    found = np.full((len(estimates), 3), np.nan)
    for k, (up, down) in enumerate(zip(traced[::2], traced[1::2], strict=True)):
        truncation = Truncation(_stretches(*up), _stretches(*down))
        excess = estimates[k] / deviations[k]
        low, high = truncation.interval(level)
        reaches_up = up[0][-1] >= max(high, -excess, 0.0) + _NEGLIGIBLE
        reaches_down = down[0][-1] >= max(-low, excess, 0.0) + _NEGLIGIBLE
        if reaches_up and reaches_down:
            found[k] = truncation.p_value(excess), low, high
    p_values, low, high = found.T
    return Tests(p_values, estimates + deviations * low, estimates + deviations * high)


def _stretches(knots: Vector, keeps: Mask) -> Table:
    """The runs of edges that keep the selection, as rows of two ends."""
    has_length = knots[1:] > knots[:-1]
    knots = np.append(knots[0], knots[1:][has_length])
    changes = np.diff(keeps[has_length].astype(int), prepend=0, append=0)
    return np.column_stack([knots[changes > 0], knots[changes < 0]])
