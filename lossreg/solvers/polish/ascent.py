"""A kinked loss with an L2 term on a large sparse or wide design, by dual coordinate ascent.

Newton's equations would be as large as the data there, whereas the rows are nearly orthogonal,
which is what coordinate steps need. Unpenalized coefficients get a proximal term that follows them.
"""

import numpy as np

from lossreg.arrays import Vector, clip, scale_columns, squared_lengths
from lossreg.clock import Clock, paused
from lossreg.model.problem import Problem
from lossreg.results.multipliers import Multipliers
from lossreg.results.solution import Solution
from lossreg.solvers.polish.lagrangian import certified

_LEAST_SIZE, _MOST_FREE, _MOST_SWEEPS = 1000, 50, 20_000
_GOAL = 30.0  # The gap is first computed at this multiple of the tolerance.
_RETURN = 20  # All rows are visited once in so many sweeps.
_FAR = 1e100  # The first sweep leaves no row out.
_OVERRELAXATION = 1.25  # Any factor below 2 still raises the dual objective.
_FREE_SHARE = 0.02  # The unpenalized columns' share of a row's step.


def applies(problem: Problem, lam: float) -> bool:
    penalty, is_large = problem.penalty(lam), min(problem.n, problem.size) > _LEAST_SIZE
    is_plain = penalty.is_separable and problem.region.is_box and not problem.loss.is_differentiable
    return is_large and is_plain and int(np.sum(penalty.separable.l2 == 0)) <= _MOST_FREE


def solve(point: Solution, guess: Multipliers | None, tol: float, clock: Clock) -> Solution:
    with paused():  # Importing the kernels loads Numba.
        from lossreg.solvers.kernels.lines import lines_of
        from lossreg.solvers.polish.kernels.ascent import sweep
        from lossreg.solvers.polish.kernels.envelope import graphs_of

    problem, region, pieces = point.problem, point.problem.region, point.problem.loss.pieces
    assert pieces is not None
    separable, n = problem.penalty(point.lam).separable, problem.n
    is_free, scales = separable.l2 == 0, _scales(problem, separable.l2)
    X = scale_columns(problem.design.matrix, scales)
    steps, rows = np.maximum(squared_lengths(X) / _OVERRELAXATION, 1e-100), lines_of(X)
    graphs = graphs_of(pieces, n, len(pieces.slopes))
    u = np.clip(np.zeros(n) if guess is None else guess.rows, *problem.loss.dual_bounds)
    anchor = point.theta[is_free] / scales[is_free]
    theta = v = -(u @ X) if u.any() else np.zeros(problem.size)
    v[is_free] += anchor
    l1, lower, upper = separable.l1 * scales, region.lower / scales, region.upper / scales
    limits = np.empty((0, 3))
    if l1.any() or not region.is_everywhere:
        limits, theta = (
            np.column_stack([l1, lower, upper]),
            clip(v - clip(v, -l1, l1), lower, upper),
        )
    rng, goal, distance, visited = np.random.default_rng(0), _GOAL * tol, _FAR, np.arange(n)
    for count in range(_MOST_SWEEPS):
        rng.shuffle(visited)
        distance, kept = sweep(rows, visited, graphs, steps, u, distance, limits, v, theta)
        shift, anchor = theta[is_free] - anchor, theta[is_free]
        v[is_free] += shift
        is_last = clock.expired or count == _MOST_SWEEPS - 1
        if (distance <= goal and len(visited) == n) or is_last:
            found = clip(scales * theta, region.lower, region.upper)
            best = certified(point, found, Multipliers(u.copy(), (), ()))
            if best.is_within(tol) or is_last or not distance:
                break
            goal = distance / 4
        # Shrinking: a row that is far within a linear piece is left out until the others settle.
        visited = np.arange(n) if distance <= goal or count % _RETURN == 0 else visited[:kept]
    return best


def _scales(problem: Problem, l2: Vector) -> Vector:
    """For each column, the factor that makes its L2 term, or its proximal term, a half square."""
    squares = np.divide(0.5, l2, out=np.zeros(problem.size), where=l2 > 0)
    squares[l2 == 0] = _FREE_SHARE * (problem.design.rms**2 @ squares) / max(np.sum(l2 == 0), 1)
    return np.sqrt(np.maximum(squares, 1e-100))
