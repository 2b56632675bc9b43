# Sums over Cox's risk sets, without a subtraction.
#
# A row is at risk over a range of event times. Running sums would have to subtract the rows that
# enter late, and one huge risk would then cancel all others. So each range is a node of a graph, in
# which every node but a leaf joins two shorter ranges. Risks flow down to the leaves, and hazards
# flow up to the rows. Time t has two leaves: t for the rows that outlast it, and T + t for its
# events. Nested risk sets make the graph a chain.

cdef double WIDEST = 300.0  # The range of f that shares one scale. The totals cannot underflow.


cdef inline void add(double x, double* total, double* excess) noexcept nogil:
    """Kahan's summation, so that a great many ties cost no digits."""
    term = x - excess[0]
    before = total[0]
    total[0] = before + term
    excess[0] = (total[0] - before) - term


def join_ranges(first, last, Py_ssize_t leaves):
    """The node of each range of leaves, and the two parts of each node that follows the leaves.

    No range is empty, and ``last`` is sorted. Each leaf x points to the end of the longest range
    from x that is built so far. Tarjan's path compression then builds few nodes for each range.
    """
    cdef const Py_ssize_t[::1] firsts = checked_indices(first, len(first), leaves)
    cdef const Py_ssize_t[::1] lasts = checked_indices(last, len(first), leaves)
    cdef Py_ssize_t[::1] following = np.arange(1, leaves + 1, dtype=np.intp)
    cdef Py_ssize_t[::1] node_from = np.arange(leaves, dtype=np.intp)
    cdef Py_ssize_t[::1] path = np.empty(leaves, np.intp)
    cdef Py_ssize_t[::1] nodes = np.empty(len(first), np.intp)
    cdef Py_ssize_t[:, ::1] parts = np.empty((2 * leaves, 2), np.intp)
    cdef Py_ssize_t i, x, depth, count = 0
    for i in range(firsts.shape[0]):
        x = firsts[i]
        depth = 0
        while following[x] <= lasts[i]:
            path[depth] = x
            depth += 1
            x = following[x]
        if count + depth > parts.shape[0]:
            parts = np.concatenate([parts, parts])
        while depth > 0:
            depth -= 1
            x = path[depth]
            parts[count, 0] = node_from[x]
            parts[count, 1] = node_from[following[x]]
            node_from[x] = leaves + count
            following[x] = lasts[i] + 1
            count += 1
        nodes[i] = node_from[firsts[i]]
    left, right = np.asarray(parts)[:count].T
    return np.asarray(nodes), left, right


@cython.final
cdef class RiskSums:
    """The risks ``weight * exp(f + offset)`` at one f, and their sums.

    Each node has a level, by whose exponential its risks are divided. All levels are the greatest
    f, unless f is wide. Each is then the greatest f of the rows that reach that node.

    The rows that are never at risk have one more node, the last.
    """

    def __init__(self, nodes, left, right, first_draws, kept, weight, offset):
        """``kept`` is the share of its time's events that is in each draw's denominator."""
        joins = len(left)
        self.n = len(nodes)
        self.time_count = len(first_draws) - 1
        self.draw_count = len(kept)
        self.node_count = 2 * self.time_count + joins
        self.nodes = checked_indices(nodes, self.n, self.node_count + 1)
        self.left = checked_indices(left, joins, self.node_count)
        self.right = checked_indices(right, joins, self.node_count)
        self.first_draws = checked_indices(first_draws, self.time_count + 1, self.draw_count + 1)
        self.kept = checked_doubles(kept, self.draw_count)
        self.weight = checked_doubles(weight, self.n)
        self.offset = checked_doubles(offset, self.n)
        self.risks = np.zeros(self.n)
        self.levels = np.zeros(self.node_count + 1)
        self.by_node = np.zeros(self.node_count + 1)
        self.excesses = np.zeros(self.node_count + 1)
        self.left_ratios = np.ones(joins + 1)
        self.right_ratios = np.ones(joins + 1)
        self.denominators = np.zeros(self.draw_count)

    def evaluate(self, fits):
        """For each row of fitted values, the draws' denominators and the times' levels.

        It stays at the last of them.
        """
        cdef const double[:, ::1] table = checked_doubles(fits, self.n)
        cdef double[:, ::1] denominators = np.empty((table.shape[0], self.draw_count))
        cdef double[:, ::1] levels = np.empty((table.shape[0], self.time_count))
        with nogil:
            for j in range(table.shape[0]):
                self.set_fit(&table[j, 0])
                memcpy(&denominators[j, 0], &self.denominators[0], self.draw_count * sizeof(double))
                memcpy(&levels[j, 0], &self.levels[0], self.time_count * sizeof(double))
        return np.asarray(denominators), np.asarray(levels)

    def by_draw(self, columns):
        """For each row of the table, the denominators with each risk multiplied by its entry."""
        cdef const double[:, ::1] table = checked_doubles(columns, self.n)
        cdef double[:, ::1] sums = np.empty((table.shape[0], self.draw_count))
        with nogil:
            for j in range(table.shape[0]):
                self.sum_by_draw(&table[j, 0], &sums[j, 0])
        return np.asarray(sums)

    def by_row(self, values):
        """The adjoint: each row's risk, times the sum of the values of the draws that it is in."""
        cdef const double[::1] given = checked_doubles(values, self.draw_count)
        cdef double[::1] sums = np.empty(self.n)
        self.sum_by_row(&given[0], &sums[0])
        return np.asarray(sums)

    cdef void set_fit(self, const double* f) noexcept nogil:
        cdef double top = -INFINITY, bottom = INFINITY
        risks = &self.risks[0]
        for i in range(self.n):
            risks[i] = f[i] + self.offset[i]
            top = max(top, risks[i])
            bottom = min(bottom, risks[i])
        self.is_wide = self.is_wide or top - bottom > WIDEST
        # A large offset cancels with the level first, so that f keeps its digits.
        offset = &self.offset[0]
        levels = &self.levels[0]
        if self.is_wide:
            self.set_levels()
            for i in range(self.n):
                risks[i] = max(f[i] + (offset[i] - levels[self.nodes[i]]), -WIDEST)
        else:
            for t in range(self.time_count):
                levels[t] = top
            for i in range(self.n):
                risks[i] = f[i] + (offset[i] - top)
        exponentiate(self.n, risks)
        for i in range(self.n):
            risks[i] *= self.weight[i]
        self.sum_by_draw(NULL, &self.denominators[0])

    cdef void set_levels(self) noexcept nogil:
        """From the logs in ``risks``. The ratios convert a node's risks to those of its parts."""
        cdef Py_ssize_t k, times = self.time_count, joins = self.node_count - 2 * times
        levels = &self.levels[0]
        for node in range(self.node_count + 1):
            levels[node] = -INFINITY
        for i in range(self.n):
            levels[self.nodes[i]] = max(levels[self.nodes[i]], self.risks[i])
        for k in range(joins - 1, -1, -1):
            levels[self.left[k]] = max(levels[self.left[k]], levels[2 * times + k])
            levels[self.right[k]] = max(levels[self.right[k]], levels[2 * times + k])
        for t in range(times):
            levels[t] = levels[times + t] = max(levels[t], levels[times + t])
        for k in range(joins):
            self.left_ratios[k] = levels[2 * times + k] - levels[self.left[k]]
            self.right_ratios[k] = levels[2 * times + k] - levels[self.right[k]]
        exponentiate(joins, &self.left_ratios[0])
        exponentiate(joins, &self.right_ratios[0])

    cdef void sum_by_draw(self, const double* x, double* out) noexcept nogil:
        """The denominators, with each risk multiplied by its x. NULL stands for ones."""
        cdef Py_ssize_t k, times = self.time_count
        totals = &self.by_node[0]
        excesses = &self.excesses[0]
        memset(totals, 0, (self.node_count + 1) * sizeof(double))
        if x == NULL:  # The gradient needs these sums to their last digits.
            memset(excesses, 0, (self.node_count + 1) * sizeof(double))
            for i in range(self.n):
                add(self.risks[i], totals + self.nodes[i], excesses + self.nodes[i])
        else:
            for i in range(self.n):
                totals[self.nodes[i]] += self.risks[i] * x[i]
        for k in range(self.node_count - 2 * times - 1, -1, -1):
            total = totals[2 * times + k]
            totals[self.left[k]] += total * self.left_ratios[k]
            totals[self.right[k]] += total * self.right_ratios[k]
        for t in range(times):
            for draw in range(self.first_draws[t], self.first_draws[t + 1]):
                out[draw] = totals[t] + self.kept[draw] * totals[times + t]

    cdef void sum_by_row(self, const double* values, double* out) noexcept nogil:
        cdef Py_ssize_t k, times = self.time_count
        cdef double others_excess, events_excess
        sums = &self.by_node[0]
        for t in range(times):
            sums[t] = sums[times + t] = others_excess = events_excess = 0.0
            for draw in range(self.first_draws[t], self.first_draws[t + 1]):
                add(values[draw], sums + t, &others_excess)
                add(self.kept[draw] * values[draw], sums + times + t, &events_excess)
        for k in range(self.node_count - 2 * times):
            of_left = self.left_ratios[k] * sums[self.left[k]]
            sums[2 * times + k] = of_left + self.right_ratios[k] * sums[self.right[k]]
        sums[self.node_count] = 0.0
        for i in range(self.n):
            out[i] = self.risks[i] * sums[self.nodes[i]]
