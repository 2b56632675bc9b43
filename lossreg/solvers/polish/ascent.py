"""A kinked loss with an L2 term on a large sparse or wide design, by dual coordinate ascent.

Newton's equations would be as large as the data there, whereas the rows are nearly orthogonal,
which is what coordinate steps need. Unpenalized coefficients get a proximal term that follows them.
"""

import numpy as np

from lossreg.arrays import Indices, Vector, clip
from lossreg.clock import Clock, paused
from lossreg.model.problem import Problem
from lossreg.results.multipliers import Multipliers
from lossreg.results.solution import Solution
from lossreg.solvers.polish.lagrangian import certified

_LEAST_SIZE, _MOST_FREE, _MOST_SWEEPS = 1000, 50, 20_000
# The gap is about this share of the rows' weighted distances from their proximal points.
_GAP_SHARE = 0.25
_SMALL_LOSS = 1e-3  # Per row. The null model has a value of order 1.
_RETURN = 20  # All rows are visited once in so many sweeps.
_NEIGHBOURS = 4  # Longer runs in a fixed order would take more sweeps.
_FAR = 1e100  # The first sweep leaves no row out.
_OVERRELAXATION = 1.25  # Any factor below 2 still raises the dual objective.
_FREE_SHARE = 0.02  # The unpenalized columns' share of a row's step.


def applies(problem: Problem, lam: float) -> bool:
    penalty, is_large = problem.penalty(lam), min(problem.n, problem.size) > _LEAST_SIZE
    is_plain = penalty.is_separable and problem.region.is_box and not problem.loss.is_differentiable
    return is_large and is_plain and int(np.sum(penalty.separable.l2 == 0)) <= _MOST_FREE


def solve(point: Solution, guess: Multipliers | None, tol: float, clock: Clock) -> Solution:
    with paused():  # Importing the kernels loads Numba.
        from lossreg.solvers.polish.kernels.ascent import scaled_rows, sweep
        from lossreg.solvers.polish.kernels.envelope import graphs_of

    problem, region, pieces = point.problem, point.problem.region, point.problem.loss.pieces
    assert pieces is not None
    separable, n = problem.penalty(point.lam).separable, problem.n
    free, scales = np.flatnonzero(separable.l2 == 0), _scales(problem, separable.l2)
    rows, squares = scaled_rows(problem.design.matrix, scales)
    steps = np.maximum(squares / _OVERRELAXATION, 1e-100)
    graphs = graphs_of(pieces, n, len(pieces.slopes))
    u = np.clip(np.zeros(n) if guess is None else guess.rows, *problem.loss.dual_bounds)
    anchor = point.theta[free] / scales[free]
    theta = v = -(u @ problem.design) * scales if u.any() else np.zeros(problem.size)
    v[free] += anchor
    l1, lower, upper = separable.l1 * scales, region.lower / scales, region.upper / scales
    limits = np.empty((0, 3))
    if l1.any() or not region.is_everywhere:
        limits, theta = (
            np.column_stack([l1, lower, upper]),
            clip(v - clip(v, -l1, l1), lower, upper),
        )
    rng, reach, visited = np.random.default_rng(0), _FAR, np.arange(n)
    best = None
    share = _GAP_SHARE * float(problem.loss.weight.mean())
    for count in range(_MOST_SWEEPS):
        _shuffle(visited, rng)
        reach, total, kept = sweep(rows, visited, graphs, steps, u, reach, limits, v, theta)
        shift, anchor = theta[free] - anchor, theta[free]
        v[free] += shift
        is_last = clock.expired or count == _MOST_SWEEPS - 1
        # Until a certificate gives the objective, it is taken as its L2 term and a small loss.
        size = theta @ theta / 2 + _SMALL_LOSS * n if best is None else best.magnitude
        if (is_settled := share * total <= tol * size) or is_last:
            found = clip(scales * theta, region.lower, region.upper)
            best = certified(point, found, Multipliers(u.copy(), (), ()))
            if best.is_within(tol) or is_last or (len(visited) == n and not total):
                break
            share = 4 * tol * best.magnitude / total if total else share
        # Shrinking: a row that is far within a linear piece is left out until the others settle.
        visited = np.arange(n) if is_settled or count % _RETURN == 0 else visited[:kept]
    assert best is not None
    return best


def _shuffle(rows: Indices, rng: np.random.Generator) -> None:
    """A few neighbours stay together, since memory delivers them much sooner than distant rows."""
    rows.sort()
    runs = rows[len(rows) % _NEIGHBOURS :].reshape(-1, _NEIGHBOURS)
    runs[:] = runs.take(rng.permutation(len(runs)), axis=0)


def _scales(problem: Problem, l2: Vector) -> Vector:
    """For each column, the factor that makes its L2 term, or its proximal term, a half square."""
    squares = np.divide(0.5, l2, out=np.zeros(problem.size), where=l2 > 0)
    squares[l2 == 0] = _FREE_SHARE * (problem.design.rms**2 @ squares) / max(np.sum(l2 == 0), 1)
    return np.sqrt(np.maximum(squares, 1e-100))
