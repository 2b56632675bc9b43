"""Ridge regression, ``minimize |y - X theta|**2 + lam * theta' D theta``, in closed form.

The optimality conditions are the normal equations ``(X'X + lam * D) theta = X'y``. With the
unpenalized columns projected out and ``X D**-0.5 = U S V'``, the solution is ``D**-0.5 V (S / (S**2
+ lam)) U'y``. So one singular value decomposition gives every ``lam``. A penalty such as
``L2().of(Differences(2))`` is first made diagonal, by a change of coordinates.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import scipy.sparse as sp

from lossreg.arrays import EPS, Mask, Matrix, Table, Vector, dense, reduce_tall, scale_rows, slices
from lossreg.model.problem import Problem
from lossreg.model.quadratic import Quadratic, decomposed_entries
from lossreg.results.solution import Attempt, Resolver, Solution
from lossreg.results.spectrum import Rows, Spectrum, shrunk
from lossreg.results.vertices import Vertices
from lossreg.solvers.grid import warn_of_shortfalls
from lossreg.solvers.homotopy.scope import NAME
from lossreg.solvers.proof import certify
from lossreg.svd import svd_operations, thin_svd

SPARSE_LIMIT = 6000  # The most rows or columns, whichever are fewer, of a sparse X.
QUICK_GAP = 1e-11  # A point whose gradient shows this relative gap needs no further proof,
_GAP_SHARE = 0.1  # and nor does one that is within this share of the tolerance.
_TALL = 2  # With this many rows for each column, they are first reduced to a square.
_TINY_PENALTY = 1e-6  # Relative to a column's sum of squares.
_AT_ONCE = 16  # The points whose residuals are held at one time.


def applies(problem: Problem) -> bool:
    """Whether the closed form solves a problem whose only penalty is ``lam`` times an L2 term."""
    region = problem.region
    free = np.isinf(region.lower) & np.isinf(region.upper)
    small = not problem.design.is_sparse or min(problem.design.shape) <= SPARSE_LIMIT
    return small and bool(np.all(free | (region.lower == region.upper)))


def operations(problem: Problem) -> float:
    """Roughly the operations of the decomposition. A sparse X is first reduced to a square."""
    short, long = sorted(problem.design.shape)
    of_svd = svd_operations(short, short if problem.design.is_sparse else long)
    return of_svd + 6.0 * decomposed_entries(problem) ** 3


def decompose(problem: Problem) -> Spectrum:
    """Unpenalized columns are projected out, and the others scaled so that their weights are 1."""
    rows = rows_of(problem)
    penalty = rows.penalty
    is_free, is_shrunk = penalty.is_free, penalty.is_shrunk
    roots = np.sqrt(penalty.l2[is_shrunk])
    matrix = penalty.columns(rows.matrix)
    free = scale_rows(rows.root_weight, matrix[:, is_free])
    penalized = scale_rows(1 / roots, scale_rows(rows.root_weight, matrix[:, is_shrunk]).T).T
    start = problem.region.projected_zero.copy()
    back = None
    target = rows.target - rows.root_weight * (rows.matrix @ start)
    if sp.issparse(penalized):
        free, penalized, target, back = _dense_equivalent(free, penalized, target)

    basis, values, right = thin_svd(free)
    solve_free = (right.T / values) @ basis.T
    start[is_free] = solve_free @ target
    free_rate = solve_free @ penalized
    # The singular vector of a tiny value is far from orthogonal to the free columns.
    target = target - basis @ (target @ basis)
    squares = np.vecdot(penalized.T, penalized.T)
    penalized -= basis @ (basis.T @ penalized)
    left, values, right = thin_svd(penalized, np.sqrt(squares.max(initial=0.0)))
    del penalized
    directions = np.zeros((len(values), problem.size))
    directions[:, is_free] = -right @ free_rate.T
    right = right if back is None else (right @ back[0]) @ back[1]
    right /= roots
    directions[:, is_shrunk] = right
    start, directions = penalty.to_theta(start), penalty.to_theta(directions)
    on_rows = left if back is not None or not problem.design.is_sparse else None
    least_square = squares[squares > 0].min() if squares.any() else 0.0
    return Spectrum(values, target @ left, start, directions, on_rows, rows, least_square)


def rows_of(problem: Problem) -> Rows:
    """The least-squares problem, in fewer rows if it is tall and dense."""
    assert problem.loss.least_squares is not None
    (weight, target), design = problem.loss.least_squares, problem.design
    root_weight = np.sqrt(weight / 2)
    penalty = Quadratic.of(problem)
    if design.is_sparse or problem.n <= _TALL * (problem.size + 1):
        return Rows(design.matrix, root_weight, root_weight * target, penalty)
    table = reduce_tall(design.matrix, root_weight, root_weight * target, is_quick=True)
    return Rows(table[:, :-1], np.ones(len(table)), table[:, -1], penalty)


def hat_factors(problem: Problem, spectrum: Spectrum) -> tuple[Table, Table]:
    """F and U, for the hat matrix ``F F' + U diag(S**2 / (S**2 + lam)) U'``.

    They are orthonormal, except that a column of U has an error in inverse proportion to its S.
    """
    assert problem.loss.least_squares is not None
    root_weight = np.sqrt(problem.loss.least_squares.weight / 2)
    left = spectrum.left
    if left is None or len(left) != problem.n:
        left = scale_rows(root_weight, problem.design.matrix @ spectrum.directions.T)
        left /= spectrum.values
    free = spectrum.rows.penalty.free_columns(problem.design.matrix)
    return thin_svd(dense(scale_rows(root_weight, free)))[0], left


def solutions(spectrum: Spectrum, lambdas: Vector) -> Vertices:
    thetas = shrunk(spectrum.values, spectrum.projection, lambdas) @ spectrum.directions
    thetas += spectrum.start
    if not lambdas.all() and spectrum.interpolates:
        thetas[lambdas == 0] += _correction(spectrum, thetas[lambdas == 0][0])
    size = len(spectrum.start)
    return Vertices(lambdas, np.arange(size), thetas, size)


def _correction(spectrum: Spectrum, theta: Vector) -> Vector:
    """A step of iterative refinement, for a point that should leave no residual."""
    assert spectrum.left is not None
    rows = spectrum.rows
    move = (rows.residuals(theta) @ spectrum.left / spectrum.values) @ spectrum.directions
    z = np.zeros(len(theta))
    z[rows.penalty.is_free] = np.linalg.lstsq(rows.free_columns, rows.residuals(theta + move))[0]
    return move + rows.penalty.to_theta(z)


@dataclass(frozen=True, eq=False)
class Checked:
    """Ridge at any values of ``lam``, with a check of every point that ``evaluate`` gives.

    Columns of very different scales can defeat the decomposition. Such a point goes to the
    ``resolver``, and ``origins`` records the attempts, for the fits of the path to report.
    """

    problem: Problem
    evaluate: Callable[[Vector], Vertices]  # On all the entries of ``theta``.
    resolver: Resolver
    spectrum: Spectrum | None = None  # Without bounds, it allows a quick check.
    origins: dict[float, tuple[str, tuple[Attempt, ...]]] = field(default_factory=dict)

    def __call__(self, lambdas: Vector) -> Vertices:
        points, tol = self.evaluate(lambdas), self.resolver.tol
        is_proven = np.zeros(len(lambdas), bool)
        if self.spectrum is not None:
            is_proven = _are_proven(self.spectrum, lambdas, points.values, tol)
        short = []
        for k in np.flatnonzero(~is_proven).tolist():
            lam = float(lambdas[k])
            found = self.resolver.prove(Solution(self.problem, lam, points.theta(k), NAME))
            points.values[k] = found.theta
            if found.attempts:
                self.origins[lam] = found.solver, found.attempts
            if not found.is_within(tol):
                short.append(found)
        warn_of_shortfalls(short, len(lambdas))
        return points


def proven_end(problem: Problem, spectrum: Spectrum, tol: float, scan: Vector) -> float | None:
    """The least of these decreasing values down to which the decomposition is proven optimal.

    Nearly dependent columns may end that early, where the penalty is tiny beside every column's
    square. None if it fails above that, as columns of very different scales can make it.
    """
    thetas = solutions(spectrum, scan).values
    tiny = _TINY_PENALTY * spectrum.least_square
    for k in np.flatnonzero(~_are_proven(spectrum, scan, thetas, tol)):
        needs_gap = k == 0 or not 0 < scan[k] < tiny
        if needs_gap and certify(Solution(problem, scan[k], thetas[k], NAME)).is_within(tol):
            continue
        return float(scan[k - 1]) if k > 0 and scan[k] < tiny else None
    return float(scan[-1])


def _are_proven(spectrum: Spectrum, lambdas: Vector, thetas: Table, tol: float) -> Mask:
    """On a tall, sparse X the better dual point costs more, so a point's own is tried first."""
    are_proven = np.zeros(len(lambdas), bool)
    if spectrum.left is None:
        are_proven = evidently_optimal(spectrum.rows, lambdas, thetas, tol)
    doubtful = np.flatnonzero(~are_proven)
    for part in slices(len(doubtful), _AT_ONCE):
        k = doubtful[part]
        duals = spectrum.residuals(lambdas[k], thetas[k])
        are_proven[k] = evidently_optimal(spectrum.rows, lambdas[k], thetas[k], tol, duals)
    return are_proven


def evidently_optimal(
    rows: Rows, lambdas: Vector, thetas: Table, tol: float = 0.0, duals: Table | None = None
) -> Mask:
    """A dual point is any estimate of the residuals that is orthogonal to the free columns.

    The gap is its squared distance from them, plus ``sum(gradient**2 / (4 * lam * l2))`` for the
    gradient that it gives.
    """
    penalty = rows.penalty
    is_optimal = np.empty(len(lambdas), bool)
    for part in slices(len(lambdas), _AT_ONCE):
        z = penalty.penalized(thetas[part])
        ridge = np.outer(lambdas[part], penalty.l2)
        residuals = rows.residuals(thetas[part])
        dual = residuals if duals is None else duals[part]
        dual = dual - dual @ rows.free_basis @ rows.free_basis.T
        gradients = 2 * (penalty.columns((rows.root_weight * dual) @ rows.matrix) - ridge * z)
        values = np.vecdot(residuals, residuals) + np.vecdot(ridge, z**2)
        with np.errstate(divide="ignore", invalid="ignore"):
            gaps = (gradients**2 / (4 * ridge))[:, penalty.is_shrunk].sum(axis=1)
        gaps += np.vecdot(residuals - dual, residuals - dual)
        is_optimal[part] = gaps <= max(QUICK_GAP, _GAP_SHARE * tol) * values
    return is_optimal


def _dense_equivalent(
    free: Matrix, shrunk: Matrix, target: Vector
) -> tuple[Table, Table, Vector, tuple[Table, Matrix] | None]:
    """A small dense problem with the same solutions, from the Gram matrix of the shorter side.

    For a wide matrix, two factors lead from its coefficients back to the true ones.
    """
    if shrunk.shape[1] > shrunk.shape[0]:
        vectors, lengths = _square_root(dense(shrunk @ shrunk.T))
        return dense(free), vectors * lengths, target, ((vectors / lengths).T, shrunk)
    whole = sp.hstack([free, shrunk, sp.csc_array(target[:, None])], format="csc")
    gram = dense(whole.T @ whole)
    scale = np.sqrt(np.diag(gram)) + (np.diag(gram) == 0)
    vectors, lengths = _square_root(gram / scale / scale[:, None])
    factor = (vectors * lengths).T * scale
    return factor[:, : free.shape[1]], factor[:, free.shape[1] : -1], factor[:, -1], None


def _square_root(gram: Table) -> tuple[Table, Vector]:
    values, vectors = np.linalg.eigh(gram)
    kept = values > len(values) * EPS * values[-1]
    return vectors[:, kept], np.sqrt(values[kept])
