# A node of the tree: its features, their factor, and what dropping each of them costs.


@cython.final
cdef class Features:
    """What each feature takes: columns, an L0 cost, and a share of each cap."""

    cdef const Py_ssize_t[::1] widths
    cdef const double[::1] costs, caps
    cdef const double[:, ::1] cap_weights  # One row for each feature.
    cdef double least_cost
    cdef const double[::1] least_cap_weights

    def __init__(self, candidates):
        self.widths = candidates.widths
        self.costs = candidates.costs
        self.caps = candidates.caps
        self.cap_weights = np.ascontiguousarray(candidates.cap_weights.T)
        self.least_cost = candidates.costs.min()
        self.least_cap_weights = candidates.cap_weights.min(axis=1)


@cython.final
cdef class Node:
    """All subsets that have the fixed features, and any of the free ones.

    The factor holds the free features' columns, in their order, with the fixed ones projected out.
    Child ``j`` drops free feature ``j``, and fixes those before it.

    The loss without a set of free features is at least ``base`` plus the sum of their ``gains``,
    and at least the ``loss_without`` each of them. The gains fall along the order.
    """

    cdef Features features
    cdef Echelon factor
    cdef Node child  # The room that its children take in turn.
    cdef Py_ssize_t n_fixed, n_free
    cdef Py_ssize_t[::1] members  # The fixed features, and then the free ones.
    # Entry k of these three is for the fixed features together with the first k free ones.
    cdef Py_ssize_t[::1] starts  # The factor's columns that they take.
    cdef double[::1] cost
    cdef double[:, ::1] cap_used
    cdef double base
    cdef double[::1] gains, loss_without
    cdef double[::1] later_gains  # The sum of the gains from each free feature on.
    cdef double[::1] importance  # What the free features are ordered by.
    cdef Py_ssize_t[::1] order, chosen_columns

    def __init__(self, Features features, Echelon factor):
        count = len(features.costs)
        self.features, self.factor = features, factor
        self.members, self.starts, self.order = np.zeros((3, count + 1), np.intp)
        self.chosen_columns = np.zeros(factor.matrix.shape[1], np.intp)
        self.cap_used = np.zeros((count + 1, len(features.caps)))
        self.cost, self.importance = np.zeros((2, count + 1))
        self.gains, self.later_gains, self.loss_without = np.zeros((3, count + 1))

    cdef inline Py_ssize_t free(self, Py_ssize_t k) noexcept nogil:
        return self.members[self.n_fixed + k]

    cdef inline Py_ssize_t rank(self, Py_ssize_t k) noexcept nogil:
        """The rank of the first ``k`` free features."""
        return self.factor.rank(self.starts[k])

    cdef void become_child(self, Node parent, Py_ssize_t j) noexcept nogil:
        """Become child ``j`` of the parent, which may be this node itself."""
        cdef Py_ssize_t k, cap
        self.factor.copy_tail(parent.factor, parent.starts[j], parent.starts[j + 1])
        self.n_fixed = parent.n_fixed + j
        self.n_free = parent.n_free - j - 1
        for k in range(self.n_fixed):
            self.members[k] = parent.members[k]
        for k in range(self.n_fixed, self.n_fixed + self.n_free):
            self.members[k] = parent.members[k + 1]
        self.cost[0] = parent.cost[j]
        for cap in range(self.cap_used.shape[1]):
            self.cap_used[0, cap] = parent.cap_used[j, cap]
        self.accumulate()

    cdef void accumulate(self) noexcept nogil:
        """Add up the columns, the costs and the caps' weights along the free features."""
        cdef Py_ssize_t k, cap, feature
        for k in range(self.n_free):
            feature = self.free(k)
            self.starts[k + 1] = self.starts[k] + self.features.widths[feature]
            self.cost[k + 1] = self.cost[k] + self.features.costs[feature]
            for cap in range(self.cap_used.shape[1]):
                self.cap_used[k + 1, cap] = (
                    self.cap_used[k, cap] + self.features.cap_weights[feature, cap]
                )

    cdef void clear_bounds(self) noexcept nogil:
        """Claim only that dropping features does not lower the loss."""
        cdef Py_ssize_t k
        self.base = self.factor.unexplained
        for k in range(self.n_free + 1):
            self.gains[k] = 0
            self.later_gains[k] = 0
            self.loss_without[k] = self.factor.unexplained

    cdef void sort_bounds(self) noexcept nogil:
        """Find the ``order`` of falling importance, and put the bounds in it."""
        cdef Py_ssize_t k, place
        cdef double importance, gain, loss
        for k in range(self.n_free):
            importance, gain, loss = self.importance[k], self.gains[k], self.loss_without[k]
            place = k
            while place > 0 and self.importance[place - 1] < importance:
                self.order[place] = self.order[place - 1]
                self.importance[place] = self.importance[place - 1]
                self.gains[place] = self.gains[place - 1]
                self.loss_without[place] = self.loss_without[place - 1]
                place -= 1
            self.order[place] = k
            self.importance[place] = importance
            self.gains[place] = gain
            self.loss_without[place] = loss
        # A gain that is out of order is raised, and the base is lowered by as much.
        for k in range(self.n_free - 1, -1, -1):
            if self.gains[k] < self.gains[k + 1]:
                self.base -= self.gains[k + 1] - self.gains[k]
                self.gains[k] = self.gains[k + 1]
            self.later_gains[k] = self.later_gains[k + 1] + self.gains[k]

    cdef void keep_in_order(self, Py_ssize_t count) noexcept nogil:
        """Keep the first ``count`` free features of the ``order``."""
        cdef Py_ssize_t k, c, width = 0
        for k in range(count):
            for c in range(self.starts[self.order[k]], self.starts[self.order[k] + 1]):
                self.chosen_columns[width] = c
                width += 1
        self.factor.select(&self.chosen_columns[0], width)
        gather(&self.members[self.n_fixed], &self.order[0], count, &self.chosen_columns[0])
        self.n_free = count
        self.accumulate()

    cdef inline double child_bound(self, Py_ssize_t j, Py_ssize_t extra) noexcept nogil:
        """A lower bound on the subsets of child ``j`` that have ``extra`` of its free features."""
        cdef double by_gains = self.base + self.gains[j] + self.later_gains[j + 1 + extra]
        cdef double least_cost = self.cost[j] + extra * self.features.least_cost
        return max(by_gains, self.loss_without[j]) + least_cost

    cdef inline bint fits_caps(self, Py_ssize_t j, Py_ssize_t feature) noexcept nogil:
        """Whether the feature may join the first ``j`` free ones."""
        cdef Py_ssize_t cap
        cdef double used
        for cap in range(self.cap_used.shape[1]):
            used = self.cap_used[j, cap] + self.features.cap_weights[feature, cap]
            if used > self.features.caps[cap]:
                return False
        return True

    cdef inline Py_ssize_t room(self, Py_ssize_t j, Py_ssize_t max_size) noexcept nogil:
        """How many features may join the first ``j`` free ones. It is -1 if those are too many."""
        cdef Py_ssize_t cap
        cdef double left, least, room = max_size - self.n_fixed - j
        for cap in range(self.cap_used.shape[1]):
            left = self.features.caps[cap] - self.cap_used[j, cap]
            least = self.features.least_cap_weights[cap]
            if left < 0:
                return -1
            if least > 0:
                room = min(room, left / least)
        return <Py_ssize_t>room if room >= 0 else -1
