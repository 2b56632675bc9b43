"""A kinked loss with an L2 term on a large sparse or wide design, by dual coordinate ascent.

Newton's equations would be as large as the data there, whereas the rows are nearly orthogonal,
which is what coordinate steps need. Unpenalized coefficients get a proximal term that follows them.
"""

import numpy as np
import scipy.sparse as sp

from lossreg.clock import Clock, paused
from lossreg.model.problem import Problem
from lossreg.results.multipliers import Multipliers
from lossreg.results.solution import Solution
from lossreg.solvers.polish.lagrangian import certified

_LEAST_SIZE, _MOST_FREE, _MOST_SWEEPS = 1000, 50, 20_000
_FREE_SHARE = 0.02  # The unpenalized columns' share of a row's step.


def applies(problem: Problem, lam: float) -> bool:
    penalty, is_large = problem.penalty(lam), min(problem.n, problem.size) > _LEAST_SIZE
    is_plain = penalty.is_separable and problem.region.is_box and not problem.loss.is_differentiable
    return is_large and is_plain and int(np.sum(penalty.separable.l2 == 0)) <= _MOST_FREE


def solve(point: Solution, guess: Multipliers | None, tol: float, clock: Clock) -> Solution:
    with paused():  # Importing the kernels loads Numba.
        from lossreg.solvers.kernels.lines import lines_of
        from lossreg.solvers.polish.kernels import ascent

    problem, region, pieces = point.problem, point.problem.region, point.problem.loss.pieces
    assert pieces is not None
    X, separable, n = problem.design.matrix, problem.penalty(point.lam).separable, problem.n
    is_free, squares = separable.l2 == 0, X.power(2) if sp.issparse(X) else X**2
    inverse = np.divide(0.5, separable.l2, out=np.zeros(problem.size), where=~is_free)
    inverse[is_free] = _FREE_SHARE * np.mean(squares @ inverse) / max(is_free.sum(), 1)
    steps, rows, zeros = np.maximum(squares @ inverse, 1e-100), lines_of(X), np.zeros(n)
    del squares
    parts = [*pieces.breaks, np.inf], pieces.slopes, pieces.curvatures
    graphs = np.array([[each + zeros for each in part] for part in parts]).transpose(2, 0, 1).copy()
    u = np.clip(zeros if guess is None else guess.rows, *problem.loss.dual_bounds)
    v, theta = -(u @ problem.design), point.theta
    v[is_free] += theta[is_free] / inverse[is_free]
    theta = np.clip(
        inverse * (v - np.clip(v, -separable.l1, separable.l1)), region.lower, region.upper
    )
    columns = np.array([separable.l1, inverse, region.lower, region.upper, v, theta])
    rng, goal, anchor = np.random.default_rng(0), 30 * tol, point.theta[is_free]
    for count in range(_MOST_SWEEPS):
        distance = ascent.sweep(rows, rng.permutation(n), graphs, steps, u, columns)
        shift, anchor = columns[ascent.THETA, is_free] - anchor, columns[ascent.THETA, is_free]
        columns[ascent.V, is_free] += shift / inverse[is_free]
        if distance <= goal or clock.expired or count == _MOST_SWEEPS - 1:
            found = certified(point, columns[ascent.THETA].copy(), Multipliers(u.copy(), (), ()))
            if found.is_within(tol) or clock.expired or not distance:
                break
            goal = distance / 4
    return found
