"""Branch and bound for least squares, on a tree of column deletions.

It minimizes ``|target - X @ coef|**2 + costs @ used`` under caps on the features that are used.
The leading columns of a triangular factor give the loss of one subset of each size at no cost.
Every other subset lacks some first feature ``j``, and belongs to the child that drops ``j`` and
fixes the features before it. A child is searched only if its bound is below the value to beat.
"""

cimport cython
from libc.float cimport DBL_EPSILON, DBL_MIN
from libc.math cimport copysign, fabs, pow, sqrt
from libc.string cimport memmove, memset

from lossreg.solvers.deadline cimport Deadline
from lossreg.solvers.linalg.vectors cimport axpy, dot, rotate, scale_by, weighted_axpy

import numpy as np

include "echelon.pxi"
include "node.pxi"
include "bounds.pxi"

# With fewer free features, visiting the children is cheaper than bounding them.
cdef Py_ssize_t FEWEST_TO_BOUND = 5
cdef double OPERATIONS_PER_NODE = 200
# A loss that comes from a difference may be off by this share of its larger term.
cdef double CANCELLATION = 1e-9


@cython.final
cdef class Tree:
    cdef readonly Py_ssize_t nodes
    cdef readonly double operations
    cdef Node root
    cdef Bound bound
    cdef bint is_exact  # False if the factor leaves out constraints, so that its values are bounds.
    cdef Py_ssize_t max_size
    cdef const double[::1] cutoffs  # The value to beat, for each number of features.
    cdef double[::1] unseen  # A bound on the subsets of each size that the search left out.
    cdef double[::1] products, squares
    cdef list proposals
    cdef Py_ssize_t n_proposals
    cdef object consider
    cdef Deadline deadline

    def __init__(self, candidates, order, matrix, columns, lengths, noise, l2):
        """``matrix`` holds these ``columns`` of X and then the target, and is overwritten.

        The columns that are always in come first, and then those of the features in their
        ``order``. The bounds come from the L2 weights ``l2``, unless that is None.
        """
        cdef Py_ssize_t k, n_always = len(columns) - candidates.widths[order].sum()
        if len(order) != len(candidates) or n_always < 0 or max(columns) >= len(noise):
            raise ValueError("The columns must be columns of X, and cover every candidate.")
        cdef Echelon factor = Echelon(matrix, columns, noise)
        with nogil:
            factor.triangularize()
            factor.copy_tail(factor, n_always, n_always)
        self.root = Node(Features(candidates), factor)
        self.root.n_free = len(order)
        for k in range(len(order)):
            self.root.members[k] = order[k]
        self.root.cost[0] = candidates.base_cost
        self.root.accumulate()
        if l2 is None:
            self.bound = InverseBound(lengths, factor.rows)
        else:
            self.bound = PerspectiveBound(l2, factor.rows, factor.width)
        self.is_exact = candidates.problem.region.is_everywhere
        self.products, self.squares = np.empty((2, factor.width))
        self.proposals = []

    def run(self, cutoffs, consider, clock):
        """Search, once. Returns a bound, by size, on the subsets that the clock left unseen.

        ``consider`` gets a list of the values and features of subsets that are below their
        ``cutoffs``, and may lower those in place.
        """
        self.cutoffs = cutoffs
        self.max_size = len(cutoffs) - 1
        self.unseen = np.full(len(cutoffs), np.inf)
        self.consider = consider
        self.deadline = Deadline(clock)
        try:
            with nogil:
                self.search(self.root)
        finally:  # The caller holds this tree, so these would close a cycle of references.
            self.consider = self.deadline = None
        return np.asarray(self.unseen)

    cdef int search(self, Node node) except -1 nogil:
        """Depth first. The last children drop the least important features, so they come first."""
        cdef Py_ssize_t j, children
        while True:
            self.nodes += 1
            self.bound_and_order(node)
            children = min(self.propose_leading(node), node.n_free - 1)
            for j in range(children - 1, 0, -1):
                if self.must_branch(node, j):
                    if node.child is None:
                        with gil:
                            node.child = Node(node.features, node.factor.blank())
                    node.child.become_child(node, j)
                    self.search(node.child)
            if children < 1 or not self.must_branch(node, 0):
                return 0
            # Child 0 takes its parent's place, so the depth is at most the size of a subset.
            node.become_child(node, 0)

    cdef int bound_and_order(self, Node node) except -1 nogil:
        """Put the important features first, and drop those that no better subset can have."""
        cdef Py_ssize_t room = node.room(0, self.max_size)
        cdef double rows = node.factor.rows
        node.clear_bounds()
        self.spend(OPERATIONS_PER_NODE)
        if node.n_free < FEWEST_TO_BOUND or self.worth_keeping(node, room) == 0:
            return 0
        if self.bound.assess(node, room):
            self.spend(rows * rows * (node.n_free + 30))
            node.sort_bounds()
            node.keep_in_order(self.worth_keeping(node, room))
        return 0

    cdef Py_ssize_t worth_keeping(self, Node node, Py_ssize_t room) noexcept nogil:
        """How many of the leading free features can be in a subset that beats its cutoff."""
        cdef Py_ssize_t extra, kept = 0
        cdef double allowed, best
        for extra in range(1, min(room, node.n_free) + 1):
            allowed = self.cutoffs[node.n_fixed + extra] - node.cost[0]
            allowed -= extra * node.features.least_cost
            best = node.base + node.later_gains[extra]
            if max(best, node.factor.unexplained) < allowed:
                kept = max(kept, extra)
                # A later feature would take the place of the last of the leading ones.
                while (
                    kept < node.n_free
                    and best + (node.gains[extra - 1] - node.gains[kept]) < allowed
                ):
                    kept += 1
        return kept

    cdef Py_ssize_t propose_leading(self, Node node) except -1 nogil:
        """Propose the subsets of the leading free features, and return how many there are.

        They end at the caps, and at a feature that adds nothing to those before it.
        """
        cdef Py_ssize_t k, count = 0, row = node.factor.rows
        cdef double loss = node.factor.unexplained
        while count < node.n_free and node.room(count, self.max_size) > 0:
            count += 1
            if self.is_exact and node.rank(count) == node.rank(count - 1):
                break
        for k in range(count, 0, -1):
            while row > node.rank(k):
                row -= 1
                loss += node.factor.target(row) ** 2
            self.propose(node, k - 1, node.free(k - 1), loss)
        self.submit_proposals()
        return count

    cdef int must_branch(self, Node node, Py_ssize_t j) except -1 nogil:
        """Whether child ``j`` needs a factor and a search of its own. If not, it is dealt with."""
        cdef Py_ssize_t extra = min(node.room(j, self.max_size), node.n_free - 1 - j)
        cdef Py_ssize_t size = node.n_fixed + j
        if self.deadline.expired:
            self.leave_unseen(node, j, extra)
            return False
        while extra > 0 and node.child_bound(j, extra) >= self.cutoffs[size + extra]:
            extra -= 1
        self.spend(node.n_free)
        if extra <= 0:
            return False
        self.spend(2.0 * node.n_free * node.factor.rows)
        if extra == 1 and node.factor.width == node.n_free:
            self.propose_one_more(node, j)
            return False
        return True

    cdef void leave_unseen(self, Node node, Py_ssize_t j, Py_ssize_t most_extra) noexcept nogil:
        cdef Py_ssize_t extra, size
        for extra in range(1, most_extra + 1):
            size = node.n_fixed + j + extra
            self.unseen[size] = min(self.unseen[size], node.child_bound(j, extra))

    cdef int propose_one_more(self, Node node, Py_ssize_t j) except -1 nogil:
        """Propose each column after ``j`` as the only addition to the first ``j``."""
        cdef Py_ssize_t i, c, top = node.rank(j), first = j + 1, count = node.n_free - first
        cdef double coef, loss, total = 0
        cdef double allowed = self.cutoffs[node.n_fixed + first] - node.factor.unexplained
        cdef double* products = &self.products[0]
        cdef double* squares = &self.squares[0]
        cdef double* row
        memset(products + first, 0, count * sizeof(double))
        memset(squares + first, 0, count * sizeof(double))
        for i in range(top, node.factor.rows):
            row = node.factor.row(i) + first
            total += node.factor.target(i) ** 2
            axpy(count, node.factor.target(i), row, products + first)
            weighted_axpy(count, 1, row, row, squares + first)
        for c in range(first, node.n_free):
            coef = 0
            if squares[c] > node.factor.noise[node.factor.columns[c]]:
                coef = products[c] / squares[c]
            if (1 - CANCELLATION) * total - coef * products[c] < allowed:
                loss = node.factor.unexplained
                for i in range(top, node.factor.rows):
                    loss += (node.factor.target(i) - coef * node.factor.matrix[i, c]) ** 2
                self.propose(node, j, node.free(c), loss)
        return self.submit_proposals()

    cdef inline int propose(
        self, Node node, Py_ssize_t j, Py_ssize_t feature, double loss
    ) except -1 nogil:
        """Note the subset of the fixed features, the first ``j`` free ones, and one more."""
        cdef Py_ssize_t size = node.n_fixed + j
        cdef double value = loss + node.cost[j] + node.features.costs[feature]
        if value < self.cutoffs[size + 1] and node.fits_caps(j, feature):
            self.n_proposals += 1
            with gil:
                self.proposals.append((value, np.append(node.members[:size], feature)))
        return 0

    cdef inline int submit_proposals(self) except -1 nogil:
        """Considering them may take refits, so the clock is read afterwards."""
        if self.n_proposals > 0:
            self.n_proposals = 0
            with gil:
                self.consider(self.proposals)
                self.proposals = []
                self.deadline.check()
        return 0

    cdef inline int spend(self, double operations) except -1 nogil:
        self.operations += operations
        return self.deadline.spend(operations)
