# Cox's partial likelihood for nested risk sets, as model/risk_sets.py defines it.
# low_rank.pxi has that for any risk sets.

cdef double LEAST_LOG_RISK = -300.0  # Relative to the greatest. Products of risks stay normal.


cdef struct RunningMeans:
    Py_ssize_t size
    # The means of the rows so far: those with an event at the present time, and all others.
    double* of_events
    double* of_others
    double events, others  # Their total risks.
    double damping  # Of those events.


cdef inline void join_mean(
    Py_ssize_t size, const double* x, double risk, double weight, double* mean, double* total,
    double* z,
) noexcept nogil:
    """Welford's update of a mean and its total risk. It adds ``outer(z, z)`` to the Hessian."""
    before = total[0]
    total[0] = max(before + risk, TINY)
    rows.update_mean(size, risk / total[0], sqrt(max(weight, 0.0) * before / total[0]), x, mean, z)


@cython.final
cdef class CoxLoss(CoupledLoss):
    """Every row belongs to a cohort: 2t if it leaves after event time t, or 2t + 1 if it has its
    event then. Rows that leave before the first event form one more cohort, the last.

    The risks at each time are relative to the greatest that is still at risk, so none overflows.
    """

    cdef Py_ssize_t time_count, cohort_count
    cdef Py_ssize_t* cohorts
    cdef Py_ssize_t* order  # The rows at risk from the last time to the first, with events last.
    cdef Py_ssize_t at_risk_count
    cdef Py_ssize_t* first_draws  # Of each time, and then the number of draws.
    cdef double* kept  # The share of its time's events that is in each draw's denominator.
    cdef double* draw_weights
    cdef double* offset
    cdef double* events  # The weight of each row that has an event.
    cdef double total_events
    # These depend on the fitted values.
    cdef double* risks
    cdef double* ratios  # The unit of the risks at each time, over that at the time before.
    cdef double* inverses  # Of the draws' denominators.
    cdef double* by_row
    cdef double* by_cohort
    cdef double* by_draw

    def __init__(self, weight, offset, events, cohorts, order, first_draws, kept, draw_weights):
        CoupledLoss.__init__(self, weight)
        cdef Py_ssize_t draw_count = len(kept)
        self.time_count = len(first_draws) - 1
        self.cohort_count = 2 * self.time_count + 1
        self.cohorts = self.keep_indices(cohorts, self.length, self.cohort_count)
        self.at_risk_count = len(order)
        self.order = self.keep_indices(order, self.at_risk_count, self.length)
        self.first_draws = self.keep_indices(first_draws, self.time_count + 1, draw_count + 1)
        self.kept = self.keep_doubles(kept, draw_count)
        self.draw_weights = self.keep_doubles(draw_weights, draw_count)
        self.offset = self.keep_doubles(offset, self.length)
        self.events = self.keep_doubles(events, self.length)
        self.total_events = vectors.sum_of(self.length, self.events)
        self.risks = self.new_doubles(self.length)
        self.ratios = self.new_doubles(self.time_count + 1)
        self.inverses = self.new_doubles(draw_count)
        self.by_row = self.new_doubles(self.length)
        self.by_cohort = self.new_doubles(self.cohort_count)
        self.by_draw = self.new_doubles(draw_count)

    cdef int differentiate(self, const double* f) except -1 nogil:
        """The curvatures are the rows' expected events. They bound the Hessian from above."""
        self.find_risks(f)
        self.sum_by_draw(self.risks)
        for draw in range(self.first_draws[self.time_count]):
            self.inverses[draw] = 1 / self.by_draw[draw]
            self.by_draw[draw] = self.draw_weights[draw] * self.inverses[draw]
        self.sum_by_cohort()
        for i in range(self.length):
            self.curvatures[i] = self.risks[i] * self.by_cohort[self.cohorts[i]]
        # Both totals are equal, but for the rounding error of long sums that all rows share.
        correction = self.total_events / vectors.sum_of(self.length, self.curvatures)
        vectors.scale_by(self.length, correction, self.curvatures)
        copy(self.length, self.curvatures, self.gradient)
        vectors.axpy(self.length, -1.0, self.events, self.gradient)
        return 0

    cdef void find_risks(self, const double* f) noexcept nogil:
        levels = self.by_cohort
        for cohort in range(self.cohort_count):
            levels[cohort] = -INFINITY
        for i in range(self.length):
            self.risks[i] = f[i] + self.offset[i]
            levels[self.cohorts[i]] = max(self.risks[i], levels[self.cohorts[i]])
        level = -INFINITY
        for t in range(self.time_count - 1, -1, -1):
            later = level
            level = max(level, levels[2 * t], levels[2 * t + 1])
            levels[2 * t] = levels[2 * t + 1] = level
            self.ratios[t + 1] = max(later - level, LEAST_LOG_RISK)
        for i in range(self.length):
            self.risks[i] = max(self.risks[i] - levels[self.cohorts[i]], LEAST_LOG_RISK)
        rows.exponentiate(self.time_count, self.ratios + 1)
        rows.exponentiate(self.length, self.risks)
        rows.scale_entries(self.length, self.weight, self.risks)

    cdef void sum_by_draw(self, const double* values) noexcept nogil:
        """Put into ``by_draw`` the denominators, with these values in place of the risks."""
        totals = self.by_cohort
        clear(self.cohort_count, totals)
        for i in range(self.length):
            totals[self.cohorts[i]] += values[i]
        at_risk = 0.0
        for t in range(self.time_count - 1, -1, -1):
            others = at_risk * self.ratios[t + 1] + totals[2 * t]
            for draw in range(self.first_draws[t], self.first_draws[t + 1]):
                self.by_draw[draw] = others + self.kept[draw] * totals[2 * t + 1]
            at_risk = others + totals[2 * t + 1]

    cdef void sum_by_cohort(self) noexcept nogil:
        """The adjoint: put into ``by_cohort`` the sum of ``by_draw`` over each cohort's draws."""
        so_far = 0.0
        for t in range(self.time_count):
            so_far *= self.ratios[t]
            of_events = so_far
            for draw in range(self.first_draws[t], self.first_draws[t + 1]):
                so_far += self.by_draw[draw]
                of_events += self.kept[draw] * self.by_draw[draw]
            self.by_cohort[2 * t] = so_far
            self.by_cohort[2 * t + 1] = of_events
        self.by_cohort[2 * self.time_count] = 0.0

    cdef void multiply(self, double* move) noexcept nogil:
        """The Hessian is the curvatures, less the outer product of the chances in each draw."""
        rows.multiply_entries(self.length, self.risks, move, self.by_row)
        self.sum_by_draw(self.by_row)
        for draw in range(self.first_draws[self.time_count]):
            mean = self.by_draw[draw] * self.inverses[draw]
            self.by_draw[draw] = mean * self.draw_weights[draw] * self.inverses[draw]
        self.sum_by_cohort()
        for i in range(self.length):
            move[i] = self.curvatures[i] * move[i] - self.risks[i] * self.by_cohort[self.cohorts[i]]

    cdef double entries_for_matrix(self, Design design) noexcept nogil:
        """Deviations from the running means are dense, even if X is not."""
        return <double> self.length * design.size

    cdef int fill_matrix(
        self, Design design, const double* weights, Py_ssize_t first, Square matrix
    ) except -1 nogil:
        """The matrix is a sum of covariances over nested sets, which Welford's update makes Z'Z.

        From the last time to the first, each row joins a running mean, and its deviation from that
        mean is a row of Z. Tied events first form a mean of their own, which then joins as one row.
        """
        cdef int count, size = design.size, stride = matrix.stride
        cdef double one = 1.0
        cdef Py_ssize_t done = 0, height = max(PANEL_ROWS, PANEL_ENTRIES // size)
        cdef RunningMeans means = RunningMeans(
            size=size, of_others=NULL, of_events=NULL, others=0, events=0, damping=0
        )
        height = min(height, self.at_risk_count)
        # Z is written over the rows of X, two rows behind them. The two means follow.
        panel = <double*> allocate((height + 4) * size, sizeof(double))
        try:
            means.of_others = panel + (height + 2) * size
            means.of_events = means.of_others + size
            for j in range(size):
                clear(size, matrix.entries + j * stride)
            for draw in range(self.first_draws[self.time_count]):
                self.by_draw[draw] = self.draw_weights[draw] * self.inverses[draw]
            self.sum_by_cohort()
            while done < self.at_risk_count:
                height = min(height, self.at_risk_count - done)
                design.copy_rows(height, self.order + done, panel + 2 * size)
                count = 0
                for r in range(height):
                    x = panel + (r + 2) * size
                    count += self.join(done + r, x, weights, &means, panel + count * size)
                dsyrk("U", "N", &size, &count, &one, panel, &size, &one, matrix.entries, &stride)
                done += height
                if design.deadline.spend(height * size * (1 + size / BLAS_GAIN)):
                    break
            for j in range(size):
                for k in range(j):
                    matrix.entries[k * stride + j] = matrix.entries[j * stride + k]
        finally:
            PyMem_RawFree(panel)
        return 0

    cdef int join(
        self, Py_ssize_t rank, const double* x, const double* weights, RunningMeans* means,
        double* z,
    ) noexcept nogil:
        """Let one row join the means. Returns how many rows of Z it has written, at most two."""
        i = self.order[rank]
        cohort = self.cohorts[i]
        if cohort % 2 == 0:
            join_mean(means.size, x, self.risks[i], weights[i], means.of_others, &means.others, z)
            return 1
        cdef int written = means.events > 0  # The first event has no mean to deviate from.
        join_mean(means.size, x, self.risks[i], weights[i], means.of_events, &means.events, z)
        means.damping += weights[i] - self.curvatures[i]
        if rank + 1 < self.at_risk_count and self.cohorts[self.order[rank + 1]] == cohort:
            return written

        # The events' mean deviates from the others' in this time's draws, and in all earlier ones.
        t = cohort // 2
        total = means.others + means.events
        hazard = self.by_cohort[2 * t - 2] * self.ratios[t] if t > 0 else 0.0
        for draw in range(self.first_draws[t], self.first_draws[t + 1]):
            inverse = self.inverses[draw]
            hazard += self.draw_weights[draw] * self.kept[draw] * (total * inverse) * inverse
        join_mean(
            means.size, means.of_events, means.events, hazard * means.events + means.damping,
            means.of_others, &means.others, z + written * means.size,
        )
        means.others *= self.ratios[t]
        means.events = means.damping = 0.0
        return written + 1
