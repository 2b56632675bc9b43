"""Plain least squares to the accuracy of a QR decomposition.

The homotopy works on cross products, which square the condition number. On nearly dependent
columns, a fit that is within the tolerance would then have too few digits for its standard errors.
"""

from dataclasses import replace

import numpy as np

from lossreg.arrays import reduce_tall
from lossreg.results.certificate import with_bound
from lossreg.results.solution import Solution

_ACCURATE = 1e-13  # A relative gap that is no more than rounding error.


def refined(solution: Solution) -> Solution:
    """After a step of iterative refinement on its nonzero entries, if it needs that and gains."""
    problem, region = solution.problem, solution.problem.region
    used = np.flatnonzero(solution.theta)
    if problem.loss.least_squares is None or problem.design.is_sparse or not region.is_box:
        return solution
    is_free = np.isinf(region.lower[used]).all() and np.isinf(region.upper[used]).all()
    if not (is_free and problem.penalty(solution.lam).is_nothing):
        return solution
    if not solution.gap or solution.gap <= _ACCURATE * solution.value:
        return solution
    weight, target = problem.loss.least_squares
    root = np.sqrt(weight)
    residuals = root * (target - problem.fitted(solution.theta))
    table = reduce_tall(problem.design.columns(used), root, residuals)
    theta = solution.theta.copy()
    theta[used] += np.linalg.lstsq(table[:, :-1], table[:, -1])[0]
    better = replace(solution, theta=theta)
    return with_bound(better) if better.value < solution.value else solution
