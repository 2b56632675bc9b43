"""The quadratic model of the loss on a working set, and its minimization with the penalty."""

from contextlib import suppress

import numpy as np
import scipy.sparse as sp

from lossreg.arrays import (
    Indices,
    Table,
    Vector,
    cholesky,
    dense,
    row_chunks,
    scale_rows,
    solve_triangle,
)
from lossreg.clock import WORK_PER_CALL, Clock
from lossreg.model.problem import Problem
from lossreg.solvers.descent.blocks import Blocks
from lossreg.solvers.descent.kernels import sweeps
from lossreg.solvers.descent.kernels.terms import Terms
from lossreg.solvers.kernels.lines import Lines, lines_of

_GRAM_LIMIT = 2000
_FLOOR = 1e-13  # The least curvature of a coefficient, relative to its column's uncentred one.
# The fixed costs of a Newton step and of a sweep, in operations. Small models sweep for longer.
_STEP_OVERHEAD, _SWEEP_OVERHEAD = 500_000, 3000
_ROUNDS = 30
_HALVINGS = 4


class Quadratic:
    """A quadratic with the Hessian X'WX, which is held as a matrix while that is smaller than X."""

    def __init__(self, problem: Problem, columns: Lines, blocks: Blocks, weights: Vector) -> None:
        self.X = problem.design.matrix
        self.columns = columns
        self.blocks = blocks
        self.weights = weights
        self.root_mass = np.sqrt(weights.sum()) if problem.layout.has_intercept else np.inf
        self.held = np.zeros(len(blocks.sizes), bool)
        self.entries: Indices = np.empty(0, np.intp)
        self.gram: Table | None = np.empty((0, 0))
        self.means, self.diagonal = np.zeros((2, problem.size))
        self.majorization, self.work = np.ones(problem.size), np.empty((2, problem.size))
        self.places, self.cost = np.arange(problem.size), 0.0
        self.hessian = sweeps.Hessian(columns, self.places, weights, self.means, self.diagonal)

    def include(self, wanted: Indices) -> None:
        """Add blocks to the working set."""
        new = self.blocks.entries(wanted[~self.held[wanted]])
        if not len(new):
            return
        self.held[wanted], self.entries = True, np.append(self.entries, new)
        sums, squares = found = np.empty((2, len(new)))
        sweeps.moments(self.columns, new, self.weights, found)
        self.means[new] = sums / self.root_mass
        self.diagonal[new] = np.maximum(squares - self.means[new] ** 2, _FLOOR * squares + 1e-200)
        count, starts = len(self.entries), self.columns.starts
        stored = np.diff(starts)[self.entries].sum() if len(starts) else count * len(self.weights)
        if self.gram is None or count > _GRAM_LIMIT or count**2 > max(2 * stored, 1e4):
            self.gram, self.cost = None, 2.0 * stored + count
            lines, places, weights = self.columns, np.arange(len(self.places)), self.weights
        else:
            self.gram, self.cost = self._bordered(self.gram, new), float(count**2)
            self.places[self.entries] = np.arange(count)
            lines, places, weights = lines_of(self.gram), self.places, np.empty(0)
        self.hessian = sweeps.Hessian(lines, places, weights, self.means, self.diagonal)

    def minimize(
        self, terms: Terms, start: Vector, neg_gradient: Vector, reduction: float, clock: Clock
    ) -> Vector:
        """Sweep until the moves are ``reduction`` times those of the first sweep.

        ``neg_gradient`` is the negative gradient with the intercept minimized out. Coordinate
        descent finds the active set, and a Newton step on that set converges where the model is
        ill-conditioned.
        """
        theta, state, blocks = start.copy(), self._state(), self.held.nonzero()[0]
        fixed = (
            self.hessian,
            terms,
            blocks,
            neg_gradient,
            theta,
            state,
            self.majorization,
            self.work,
        )
        goal = reduction**2 * sweeps.sweep(*fixed, 0.0, 1)
        count = 20 + len(self.entries) // 4 if self.gram is not None else 100
        count += _STEP_OVERHEAD // int(self.cost + _SWEEP_OVERHEAD)
        count = 1 + int(min(count, WORK_PER_CALL / (self.cost + 1)))
        for _ in range(_ROUNDS):
            if sweeps.sweep(*fixed, goal, count) <= goal or clock.expired:
                break
            self._newton_step(terms, neg_gradient, theta, state, count)
        return theta

    def _state(self) -> Vector:
        return np.zeros(1 + len(self.weights if self.gram is None else self.gram))

    def _products(self, entries: Indices, state: Vector) -> Vector:
        products = np.empty(len(entries))
        sweeps.read_all(self.hessian, entries, state, products)
        return products

    def _times(self, entries: Indices, move: Vector) -> Vector:
        state = self._state()
        sweeps.push_all(self.hessian, entries, move, state)
        return self._products(entries, state)

    def _bordered(self, old: Table, new: Indices) -> Table:
        count = len(self.entries)
        products = np.zeros((len(new), count))
        for rows in row_chunks(self.X, count):
            if len(old) and 2 * count > self.X.shape[1]:  # Nearly all of X is needed: copy none.
                weighted = scale_rows(self.weights[rows], self.X[rows, new])
                products += dense(weighted.T @ self.X[rows, :])[:, self.entries]
            else:
                block = scale_rows(np.sqrt(self.weights[rows]), self.X[rows, self.entries])
                products += dense((block[:, len(old) :] if len(old) else block).T @ block)
        gram = np.empty((count, count))
        gram[: len(old), : len(old)], gram[len(old) :] = old, products
        gram[: len(old), len(old) :] = products[:, : len(old)].T
        return gram

    def _newton_step(
        self, terms: Terms, neg_gradient: Vector, theta: Vector, state: Vector, steps: int
    ) -> None:
        """Take a Newton step on the coefficients that are at no kink or bound, stopping at the
        first.
        """
        every, x = self.entries, theta[self.entries]
        group = self.blocks.of_entry[every]
        radius = np.sqrt(np.bincount(group, (terms.norm[every] * x) ** 2))[group]
        kinked = (terms.l1[every] > 0) | ((terms.norm[every] > 0) & (radius == 0))
        low = np.maximum(terms.lower[every], np.where(kinked & (x >= 0), 0.0, -np.inf))
        high = np.minimum(terms.upper[every], np.where(kinked & (x <= 0), 0.0, np.inf))
        inside = (low < x) & (x < high)
        if not inside.any():
            return
        free, group = every[inside], group[inside]
        x, low, high, radius = x[inside], low[inside], high[inside], radius[inside]
        squares, inverse = terms.norm[free] ** 2, 1 / np.where(radius > 0, radius, np.inf)
        ridge = 2 * terms.l2[free] + squares * inverse + _FLOOR * self.diagonal[free]
        radial = squares * x * inverse**1.5
        net = neg_gradient[free] - self._products(free, state) - terms.l1[free] * np.sign(x)
        net -= 2 * terms.l2[free] * x
        move = self._solve(free, net - squares * x * inverse, ridge, radial, group, steps)
        with np.errstate(divide="ignore", invalid="ignore"):
            room = np.nanmin(np.abs((np.where(move > 0, high, low) - x) / move), initial=1.0)
        leaders = np.unique(group, return_index=True)[1]
        for length in [*(2.0**-k for k in range(_HALVINGS) if 2.0**-k > room), room * (1 + 1e-12)]:
            new = np.clip(x + length * move, low, high)
            change = new - x
            growth = np.bincount(group, squares * change * (new + x))[group][leaders]
            before = radius[leaders]
            rise = growth / (np.sqrt(np.maximum(before**2 + growth, 0.0)) + before + 1e-300)
            half_hessian_move = self._times(free, change) / 2 + terms.l2[free] * change
            if change @ (half_hessian_move - net) + rise.sum() < 0:
                theta[free] = new
                sweeps.push_all(self.hessian, free, change, state)
                return

    def _solve(
        self, free: Indices, net: Vector, ridge: Vector, radial: Vector, group: Indices, steps: int
    ) -> Vector:
        """Solve the Newton equations. The penalty adds ``diag(ridge)``, less ``radial``'s outer
        products.
        """
        if self.gram is not None:
            places, means = self.places[free], self.means[free]
            matrix = self.gram.take(places, axis=0).take(places, axis=1) - np.outer(means, means)
            if radial.any():
                matrix -= np.outer(radial, radial) * (group == group[:, None])
            matrix.flat[:: len(free) + 1] += ridge
            with suppress(np.linalg.LinAlgError):
                upper = cholesky(matrix)
                return solve_triangle(upper, solve_triangle(upper, net, transposed=True))
        from scipy.sparse.linalg import LinearOperator, cg

        def times(v: Vector) -> Vector:
            return self._times(free, v) + ridge * v - radial * np.bincount(group, radial * v)[group]

        operator = LinearOperator((len(free),) * 2, times, dtype=np.float64)
        scaling = sp.diags_array(1 / (self.diagonal[free] + ridge))
        with np.errstate(all="ignore"):
            return np.nan_to_num(cg(operator, net, rtol=1e-4, maxiter=steps, M=scaling)[0])
