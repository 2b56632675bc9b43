"""The quadratic model of the loss on a working set, which grows as blocks violate KKT."""

from functools import cached_property, reduce
from operator import iadd

import numpy as np

from lossreg.arrays import Indices, Table, Vector, dense, row_chunks, scale_rows
from lossreg.data.outputs import columns_of
from lossreg.model.bound_loss import Coupling
from lossreg.model.problem import Problem
from lossreg.model.risk_sets import WithinRiskSets
from lossreg.model.softmax import BetweenClasses
from lossreg.solvers.descent.blocks import Blocks, most_violating
from lossreg.solvers.descent.kernels import active, model
from lossreg.solvers.descent.kernels.hessian import (
    FLOOR,
    Hessian,
    moments,
    running_deviations,
    weighted_rows,
)
from lossreg.solvers.descent.kernels.rows import FEW, PANEL, follow_rows, rows_of
from lossreg.solvers.kernels.lines import lines_of

GRAM_LIMIT = 2000
_SMALL_GRAM = 4e4  # A matrix with so few entries is held even if the columns have fewer.
# Blocks join the working set in batches, since each batch costs a pass over it.
_SOON_NEEDED, _EARLY, _EARLY_SHARE, _FEWEST_NEW = 0.1, 30, 0.15, 30
_LAST_BATCH = 1.5  # If no more than so many batches are left, they all join.
_UNCHANGED = 1e-9  # A row's curvature that moved by less, relative to the mean, is kept.
_NO_ROOTS = np.empty((0, 0))
_SINGLE_EPS = float(np.finfo(np.float32).eps)
_BLAS_GAIN = 3.0  # How much faster a product of matrices is than one with a vector.


def holds_gram(count: int, stored: int) -> bool:
    """Whether the Hessian of so many columns, with so many entries, is held as a matrix."""
    return count <= GRAM_LIMIT and count**2 <= max(2 * stored, _SMALL_GRAM)


class Quadratic:
    """A quadratic with the Hessian X'WX, which is held as a matrix while that is smaller than X.

    ``arrays`` is what the kernels work on.
    """

    def __init__(self, problem: Problem, blocks: Blocks) -> None:
        size, none = problem.size, np.empty(0, np.intp)
        self.design, self.blocks, self.has_intercept = (
            problem.design,
            blocks,
            size > len(blocks.members),
        )
        self.X, self.places = columns_of(problem.design)
        self.coupling: Coupling | None = None
        self.may_round = not self.design.is_sparse  # Until a step fails, which rounding may cause.
        self.columns, self.weights = lines_of(self.X.T), np.zeros(problem.n)
        self.row_weights, self.damping = problem.loss.weight, 0.0
        self.gram: Table | None = np.empty((0, 0))
        # The same matrix under the rows' weights, once damping needs it.
        self.plain = np.empty((0, 0))
        self.moments, self.stored = np.zeros((2, size)), 0
        self.positions = np.arange(size)  # Of each entry in the working set.
        # The operations up to the last renewal, and whether doing without the matrix was too slow.
        self.spent, self.is_ill_conditioned = 0.0, False
        order, listed = np.empty((2, size), np.intp)
        is_active, is_listed = np.zeros((2, size), bool)
        self.arrays = model.Model(
            self._by_matrix(),
            active.ActiveSet(
                order,
                is_active,
                is_listed,
                blocks.of_entry,
                upper=np.empty((0, 0)),
                work=np.zeros((active.ROWS, size)),
                image=np.zeros(1),
                image_of_move=np.zeros(1),
                listed=listed,
                status=np.zeros(1, active.STATUS),
            ),
            is_held=np.zeros(len(blocks.sizes), bool),
            blocks=none,
            entries=none,
            image=np.zeros(1),
            majorization=np.ones(size),
            work=np.zeros((model.ROWS, size)),
            status=np.zeros(1, model.STATUS),
        )
        self.rows = rows_of(self.columns, self.weights)
        self.arrays.active.status["has_groups"] = bool(problem.fixed.norms or problem.varying.norms)
        self.arrays.status["cost"], self.arrays.active.status["is_settled"] = 1.0, True

    @property
    def renewal_cost(self) -> float:
        """The operations that a new Hessian takes."""
        if self.gram is None:
            return 3.0 * self.stored
        return self.stored * (3.0 + len(self.arrays.entries) / (2 * _BLAS_GAIN))

    def renew(self, curvatures: Vector, damping: float, coupling: Coupling | None = None) -> bool:
        """Take as W the curvatures plus ``damping`` times the rows' weights, less the coupling.

        Returns whether a few rows sufficed to update the matrix.
        """
        self.coupling = coupling
        weights, status = curvatures + damping * self.row_weights, self.arrays.status[0]
        has_gram = self.gram is not None and len(self.gram) > 0
        may_follow = has_gram and not (status["is_updated"] or self.is_operator)
        if not (has_followed := may_follow and self._follow(weights, damping - self.damping)):
            self.weights[:], status["is_updated"] = weights, False
            if self.gram is None:
                self.arrays = self.arrays._replace(hessian=self._by_columns())
            elif has_gram:
                self.gram[:] = self._products(weights, 0)
            self._measure()
        self.damping = damping
        spent, self.spent = float(status["spent"]) - self.spent, float(status["spent"])
        if self.gram is None and isinstance(coupling, BetweenClasses):
            self._reconsider_gram(spent)
        return has_followed

    def _reconsider_gram(self, spent: float) -> None:
        """Hold the matrix after all, if one Hessian's products have cost more than it would."""
        count = len(self.arrays.entries)
        self.is_ill_conditioned |= spent > count * (self.stored + count**2) / (2 * _BLAS_GAIN)
        if self._holds_gram(count):
            self.discard_gram()
            self.include(np.empty(0, np.intp))

    def discard_gram(self) -> None:
        """The next ``include`` then computes all of it at once."""
        self.gram = np.empty((0, 0))

    def _follow(self, weights: Vector, more: float) -> bool:
        """Update X'WX by ``more`` damping, and by the rows that changed if they are few."""
        assert self.gram is not None
        least = _UNCHANGED * self.weights.mean()
        if abs(more) * self.row_weights.max() > least:
            self.plain = self._extended(self.plain, self.row_weights)
            self.gram += more * self.plain
            self.weights += more * self.row_weights
            if self.has_intercept:
                status = self.arrays.status[0]
                sums = status["root_mass"] * self.moments[0] + more * self._plain_sums
                status["root_mass"] = np.sqrt(self.weights.sum())
                self.moments[0] = sums / status["root_mass"]
        changes = np.subtract(weights, self.weights, out=self.rows.changes)
        changed = np.flatnonzero(np.abs(changes) > least)
        if are_few := FEW * len(changed) < len(weights):
            follow_rows(self.arrays, self.rows, changed)
        return are_few

    @cached_property
    def _plain_sums(self) -> Vector:
        return self.row_weights @ self.design

    def _measure(self) -> None:
        """Find the intercept's row of the Hessian, and its diagonal."""
        root_mass = np.sqrt(self.weights.sum()) if self.has_intercept else np.inf
        self.arrays.status["root_mass"] = root_mass
        self._find_moments(self.arrays.entries)

    def _find_moments(self, entries: Indices) -> None:
        root_mass, held = self.arrays.status["root_mass"][0], self.arrays.entries
        moments(self.columns, self.places, entries, self.weights, root_mass, self.moments)
        if self.coupling is not None and self.gram is not None and len(self.gram):
            least = FLOOR * self.moments[1, held]
            self.moments[1, held] = np.maximum(self.gram.diagonal(), least)

    def _by_matrix(self) -> Hessian:
        means, diagonal = self.moments
        lines, none = lines_of(self.gram), np.empty(0, np.intp)
        return Hessian(lines, self.positions, np.empty(0), means, diagonal, none, _NO_ROOTS)

    def _by_columns(self) -> Hessian:
        """Without the matrix, only a coupling within rows is kept."""
        starts = self.places[1] if self.design.outputs > 1 else self.places[1, :0]
        roots = self.coupling.roots if isinstance(self.coupling, BetweenClasses) else _NO_ROOTS
        return Hessian(
            self.columns,
            self.places[0],
            self.weights,
            self.moments[0],
            self.moments[1],
            starts,
            roots,
        )

    def _holds_gram(self, count: int) -> bool:
        """A coupling between classes makes the matrix costly. One between rows requires it."""
        if self.coupling is None:
            return holds_gram(count, self.stored)
        if isinstance(self.coupling, BetweenClasses):
            outputs = self.design.outputs
            share = outputs if self.is_ill_conditioned else 1 / (2 * outputs)
            return holds_gram(count, int(share * self.stored))
        return count <= 2 * GRAM_LIMIT

    @property
    def is_operator(self) -> bool:
        return self.coupling is not None or self.design.outputs > 1

    def _extended(self, products: Table, weights: Vector) -> Table:
        """X'WX on the whole working set, from that on its first entries."""
        if len(products) == len(self.arrays.entries):
            return products
        if not len(products):
            return np.ascontiguousarray(self._products(weights, 0))
        known, larger = len(products), _enlarged(products, len(self.arrays.entries))
        larger[known:] = self._products(weights, known)
        larger[:known, known:] = larger[known:, :known].T
        return larger

    def widen(self, ratios: Vector) -> None:
        """Add the blocks that violate their KKT conditions most, and some that soon will."""
        is_held = self.arrays.is_held
        ratios = np.where(is_held, 0.0, ratios)
        if needed := int(np.count_nonzero(ratios > 1)):
            nonzero = int(np.count_nonzero(ratios == np.inf))
            held = len(self.arrays.blocks) + nonzero
            count = min(needed - nonzero + _EARLY + _EARLY_SHARE * held, max(_FEWEST_NEW, held))
            is_last = held + _LAST_BATCH * count >= len(ratios)
            chosen = ~is_held if is_last else most_violating(ratios, _SOON_NEEDED, int(count))
            self.include(chosen.nonzero()[0])

    def include(self, blocks: Indices) -> None:
        """Add blocks that are not yet in the working set."""
        old, new, starts = self.arrays, self.blocks.entries(blocks), self.columns.starts
        old.is_held[blocks], entries = True, np.concatenate([old.entries, new])
        self.arrays = old._replace(entries=entries, blocks=old.is_held.nonzero()[0])
        count, known, n = len(entries), len(old.entries), len(self.weights)
        lines, self.positions[new] = self.places[0, new], np.arange(known, count)
        self.stored += (
            int((starts[lines + 1] - starts[lines]).sum())
            if len(starts)
            else len(new) * len(self.X)
        )
        if self.gram is not None and self._holds_gram(count):
            self.gram = self._extended(self.gram, self.weights)
            upper = _enlarged(old.active.upper, count)
            hessian, height = self._by_matrix(), count
            old.status["cost"] = 2.0 * count**2
            self.rows = self.rows._replace(panel=np.empty((PANEL + 2, count)))
        else:
            self.gram, upper, hessian = None, np.empty((0, 0)), self._by_columns()
            height = n + hessian.roots.shape[1]
            old.status["cost"], old.active.status["is_factored"] = 2.0 * self.stored + count, False
        self._find_moments(new)
        images = np.empty((3, height + 1))
        equations = old.active._replace(upper=upper, image=images[0], image_of_move=images[1])
        self.arrays = self.arrays._replace(hessian=hessian, active=equations, image=images[2])

    def _products(self, weights: Vector, first: int) -> Table:
        """The rows of X'WX on the working set, from its entry ``first`` on."""
        entries = self.arrays.entries
        coupling = self.coupling
        if (
            isinstance(coupling, WithinRiskSets)
            and self.may_round
            and not len(coupling.scales.steps)
        ):
            return self._rounded_covariances(coupling, weights)[first:]
        if self.design.outputs > 1:
            products = self.design.gram(weights, entries)[first:]
        else:
            products = self._products_of_columns(weights, first)
        if self.coupling is not None:
            products -= self.coupling.products(self.design, entries)[first:]
        return products

    def _rounded_covariances(self, coupling: WithinRiskSets, weights: Vector) -> Table:
        """Cox's Hessian as one product in single precision, which takes a third of the time."""
        entries, (ranks, factors) = self.arrays.entries, coupling.recurrence(weights)
        deviations, room = np.empty((len(entries), len(ranks)), np.float32), np.empty(len(ranks))
        running_deviations(self.columns.dense, entries, ranks, factors, room, deviations)
        products = (deviations @ deviations.T).astype(np.float64)
        products[np.diag_indices(len(entries))] *= 1 + _SINGLE_EPS * np.sqrt(len(entries))
        return products

    def _products_of_columns(self, weights: Vector, first: int) -> Table:
        entries = self.arrays.entries
        if len(self.columns.starts):
            part = self.X[:, entries]
            return dense(scale_rows(weights, part[:, first:]).T @ part)

        def of_chunk(rows: slice) -> Table:
            part = np.empty((len(entries) + 1, len(weights[rows])))
            weighted_rows(self.columns.dense, entries, rows.start, weights, part)
            return part[first:-1] @ part[:-1].T

        return reduce(iadd, map(of_chunk, row_chunks(self.X, len(entries))))


def _enlarged(square: Table, count: int) -> Table:
    larger = np.empty((count, count))
    larger[: len(square), : len(square)] = square
    return larger
