"""Estimates of what dropping, adding or swapping a column does, from a quadratic model at a fit.

With K the inverse Hessian on the nonzero coefficients, dropping column i costs
``theta_i**2 / (2 K_ii)``. Adding column j gains ``r_j**2 / (2 d_j)``, where r and d are its
gradient and its curvature once the other coefficients have adapted. For least squares these are
exact. Otherwise they only say which subsets to fit first.
"""

import numpy as np

from lossreg.arrays import Indices, Table, Vector, dense, scale_rows, squared_lengths
from lossreg.solvers.subsets.candidates import Candidates

_DAMPING = 1e-10  # Relative to the largest curvature. It allows for dependent columns.
_ROW_WEIGHT = 1e4  # The curvature that stands for an active linear constraint, likewise.
_ACTIVE = 1e-7  # A linear constraint this near to its limit is active.
_MOST_TO_INVERT = 500  # Beyond this many nonzero coefficients, they are ranked by size alone.


class QuadraticModel:
    """Of the loss, the L2 term and the active linear constraints."""

    def __init__(self, candidates: Candidates, theta: Vector) -> None:
        problem = candidates.problem
        self.problem = problem
        self.theta = theta
        self.separable = problem.penalty(candidates.lam).separable
        self.used = np.flatnonzero(theta)
        self.curvatures = problem.loss.weight
        if problem.loss.is_differentiable:
            self.curvatures = problem.loss.derivatives(problem.fitted(theta))[1]
        self.largest = float(self.curvatures.sum()) or 1.0  # Columns are of order one.
        rows = problem.region.rows
        values = rows.matrix @ theta
        slack = np.minimum(values - rows.function.lower, rows.function.upper - values)
        self.rows = np.sqrt(_ROW_WEIGHT * self.largest) * dense(rows.matrix[slack <= _ACTIVE])

    def dropping_costs(self) -> Vector:
        """For each entry of ``theta``. They are comparable only with each other."""
        costs = self.theta**2
        if 0 < len(self.used) <= _MOST_TO_INVERT:
            costs[self.used] /= 2 * self._inverse().diagonal()
        return costs

    def swapping_costs(self) -> tuple[Indices, Table]:
        """The entries in use, and the change in the objective for each pair of entries.

        Row i drops the i-th entry in use, and column j adds entry j. The last row drops nothing,
        and the last column adds nothing.
        """
        problem, used, theta = self.problem, self.used, self.theta
        X = problem.design.columns(slice(None))
        weighted = scale_rows(np.sqrt(self.curvatures), X)
        products = dense(weighted[:, used].T @ weighted) + self.rows[:, used].T @ self.rows
        own = squared_lengths(weighted.T) + squared_lengths(self.rows.T) + 2 * self.separable.l2
        gradient = problem.loss.gradient(problem.fitted(theta)) @ problem.design
        gradient += 2 * self.separable.l2 * theta + self.separable.l1 * np.sign(theta)

        inverse = self._inverse()
        adaptation = inverse @ products
        slopes = gradient - gradient[used] @ adaptation
        curvatures = own - np.einsum("ij,ij->j", products, adaptation)
        freed = np.vstack([adaptation / inverse.diagonal()[:, None], np.zeros(problem.size)])
        slopes = slopes - np.append(theta[used], 0.0)[:, None] * freed
        curvatures = curvatures + np.append(inverse.diagonal(), 0.0)[:, None] * freed**2

        is_allowed = np.where(slopes < 0, problem.region.upper > 0, problem.region.lower < 0)
        pulls = is_allowed * np.maximum(np.abs(slopes) - self.separable.l1, 0.0)
        gains = pulls**2 / (2 * np.maximum(curvatures, _DAMPING * self.largest))
        drops = np.append(theta[used] ** 2 / (2 * inverse.diagonal()), 0.0)
        return used, drops[:, None] - np.pad(gains, ((0, 0), (0, 1)))

    def _inverse(self) -> Table:
        used = self.used
        hessian = self.problem.design.gram(self.curvatures, used)
        hessian += self.rows[:, used].T @ self.rows[:, used]
        ridge = 2 * self.separable.l2[used] + _DAMPING * self.largest
        return np.linalg.inv(hessian + np.diag(ridge)).astype(np.float64, copy=False)
