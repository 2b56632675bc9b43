# Minimizing the quadratic model with a penalty that is a sum over blocks.
#
# Coordinate sweeps find the active set. Newton steps on that set then converge however
# ill-conditioned the model is.

cdef int MOST_TURNS = 100
# The loss is expanded again after so many operations, and so many products with the Hessian.
cdef double MODEL_BUDGET = 4e8, MODEL_PRODUCTS = 100
# A model that lets the penalty grow by this factor lacks curvature, which a line search must find.
cdef double UNBOUNDED_GROWTH = 1e3
cdef int SWEEPS = 6  # In each turn, for a model without a factor.
cdef double OVERRELAXATION = 1.4
cdef double MAJORIZATION_SLACK = 1.3
cdef double RESIDUAL_MARGIN = 0.3  # Conjugate gradients aim so far below the goal.
cdef double LEAST_REDUCTION = 1e-8
cdef double FORCING = 0.03  # The share of the error that a first Newton step may leave.
cdef double SUCCESS = 5.0  # A step succeeds if it halves the error, to this multiple of its aim.
# A norm has no curvature along its own group, so dependent groups make Newton's equations singular.
# It is given this share of its curvature across the group, for each unit of the KKT error.
cdef double RADIAL_DAMPING = 2e-3
cdef int PROJECTED_TRIALS = 6
cdef Py_ssize_t ROWS_AT_ONCE = 32  # The changed rows that update the matrix together.
cdef Py_ssize_t COLUMNS_PER_UPDATE = 8  # A new factor costs one update for every so many columns.


cdef enum Step:
    SOLVED  # A Newton step has solved its equations.
    BLOCKED  # It has brought a coefficient to a kink or a bound.
    MOVED  # It has done neither.


@cython.final
cdef class BlockModel(Model):
    cdef ActiveSet active
    cdef double* partial  # The Hessian's partial product with the move from the anchor.
    cdef double* theta
    cdef double* at_anchor  # The model's negative gradient at the anchor.
    cdef double* low  # The range of each entry on its present side of a kink.
    cdef double* high
    cdef double* trial
    cdef double* change
    cdef double* curvatures
    cdef double* majorization  # For each group: its Hessian is below this multiple of its diagonal.

    def __init__(self, Design design, Loss loss, Penalty penalty, bint has_intercept):
        Model.__init__(self, design, loss, penalty, has_intercept)
        self.theta = self.new_doubles(penalty.size)
        self.at_anchor = self.new_doubles(penalty.size)
        self.low = self.new_doubles(penalty.size)
        self.high = self.new_doubles(penalty.size)
        self.trial = self.new_doubles(penalty.size)
        self.change = self.new_doubles(penalty.size)
        self.curvatures = self.new_doubles(penalty.size)
        self.majorization = self.keep_doubles(np.ones(penalty.block_count), penalty.block_count)

    cdef int minimize(
        self, const double* anchor, const double* at_anchor, double* theta, double size, double goal
    ) except -1 nogil:
        count = self.design.size
        self.penalty.take_weights(self.all_terms, self.entries)
        for j in range(count):
            self.theta[j] = theta[self.entries[j]]
            self.change[j] = self.theta[j] - anchor[self.entries[j]]
            self.at_anchor[j] = at_anchor[self.entries[j]]
        self.hessian.eliminate_intercept(self.at_anchor)
        self.hessian.begin_product(count, self.design.every, self.change, self.partial)
        spent = self.spent
        self.take_turns(size, goal)
        self.count_products(self.spent - spent)
        self.hessian.restore_intercept(self.partial, self.theta)
        for j in range(count):
            theta[self.entries[j]] = self.theta[j]
        return True

    cdef int replace_hessian(self, bint wants_matrix) except -1 with gil:
        capacity = self.all_terms.size
        self.active = None  # Its memory is released first.
        Model.replace_hessian(self, wants_matrix)
        self.active = ActiveSet(self.hessian, self.matrix, capacity)
        self.partial = self.active.new_doubles(max(capacity, self.hessian.partial_length))
        return 0

    cdef int take_turns(self, double size, double goal) except -1 nogil:
        """Alternate between Newton steps and sweeps."""
        cdef Step step = MOVED
        cdef bint has_succeeded
        cdef bint is_newtons_turn = self.active.is_factored or self.active.is_unchanged
        resolution = 0.0
        for j in range(self.design.size):
            terms = self.hessian.diagonal[j] * fabs(self.theta[j]) + fabs(self.at_anchor[j])
            resolution = max(resolution, DBL_EPSILON * terms)
        kkt = self.check(resolution, size)
        ceiling = UNBOUNDED_GROWTH * (kkt.value + size)
        budget = self.spent + max(MODEL_BUDGET, MODEL_PRODUCTS * self.hessian.product_cost)
        forcing = FORCING
        expected = 0.0
        for _ in range(MOST_TURNS):
            if not kkt.error > goal or kkt.value > ceiling or self.spent > budget:
                break
            if self.design.deadline.expired:
                break
            has_succeeded = kkt.error < expected
            if is_newtons_turn or has_succeeded:
                # Accuracy is wasted on a wrong active set, so it rises only while steps succeed.
                forcing = forcing * forcing if has_succeeded else FORCING
                reduction = max(RESIDUAL_MARGIN * goal / kkt.error, forcing)
                self.solve_equations(reduction, RADIAL_DAMPING * min(kkt.error, 1.0))
                step = self.take_newton_step()
                is_newtons_turn = step == BLOCKED and self.active.is_factored
                expected = min(SUCCESS * reduction, 0.5) * kkt.error
            else:
                self.take_sweeps(step == SOLVED and self.active.is_factored)
                is_newtons_turn = True
                expected = 0.0
            kkt = self.check(resolution, size)
        return 0

    cdef KKT check(self, double resolution, double size) noexcept nogil:
        """Find the model's gradient and its KKT error."""
        count = self.design.size
        self.hessian.finish_product(count, self.design.every, self.partial, self.neg_gradient)
        for j in range(count):
            self.neg_gradient[j] = self.at_anchor[j] - self.neg_gradient[j]
        return self.penalty.check(self.theta, self.neg_gradient, resolution, size, self.room)

    cdef int solve_equations(self, double reduction, double damping) except -1 nogil:
        """Find Newton's move on the active set."""
        self.find_active_set(damping)
        self.active.update()
        for k in range(self.active.count):
            j = self.active.entries[k]
            x = self.theta[j]
            slope = self.penalty.l1[j] * sign(x) + self.curvatures[j] * x
            self.active.residual[k] = self.neg_gradient[j] - slope
        cost = self.hessian.product_cost
        iterations = self.active.solve(max(reduction, LEAST_REDUCTION))
        self.active.waste += (iterations - 1) * cost
        self.spent += iterations * cost
        return self.spend(cost)

    cdef void find_active_set(self, double damping) noexcept nogil:
        """Find the range of each entry, and the penalty's second derivatives within it."""
        self.active.has_groups = False
        for b in range(self.penalty.block_count):
            is_group = self.penalty.is_group(b)
            radius = self.penalty.radius(b, self.theta) if is_group else 0.0
            self.active.has_groups |= radius > 0
            for j in range(self.penalty.starts[b], self.penalty.starts[b + 1]):
                x = self.theta[j]
                self.low[j] = self.penalty.lower[j]
                self.high[j] = self.penalty.upper[j]
                if self.penalty.l1[j] > 0 or (is_group and radius == 0):
                    if x >= 0:
                        self.low[j] = max(self.low[j], 0.0)
                    if x <= 0:
                        self.high[j] = min(self.high[j], 0.0)
                self.active.is_active[j] = self.low[j] < x < self.high[j]
                if j == self.hessian.intercept:
                    self.active.is_active[j] = False
                self.active.blocks[j] = b
                self.active.radial[j] = 0.0
                self.curvatures[j] = 2 * self.penalty.l2[j]
                if radius > 0:
                    of_norm = self.penalty.norm[j] ** 2 / radius
                    self.curvatures[j] += of_norm
                    self.active.radial[j] = of_norm * x * sqrt((1 - damping) / radius)
                self.active.ridge[j] = self.curvatures[j] + LEAST_PIVOT * self.hessian.diagonal[j]

    cdef Step take_newton_step(self) noexcept nogil:
        """A step beyond the first kink is projected, so many coefficients can leave at once."""
        reach = INFINITY
        for k in range(self.active.count):
            j = self.active.entries[k]
            move = self.active.move[k]
            if move != 0:
                end = self.high[j] if move > 0 else self.low[j]
                reach = min(reach, (end - self.theta[j]) / move)
        if self.active.has_groups:
            reach = min(reach, 1 / self.find_falls())
        if reach > 1 and not self.active.has_groups:  # The model is one quadratic all the way.
            self.project(1.0)
            self.accept_trial(self.active.of_move)
            return SOLVED
        reach *= 1 + 1e-12  # Rounding must not leave the coefficient just short of its kink.
        length = 1.0
        for attempt in range(PROJECTED_TRIALS + 1):
            self.project(length)
            if self.does_trial_descend():
                self.accept_trial(self.active.of_direction)
                return BLOCKED if length >= reach else MOVED
            if reach < length and (attempt == PROJECTED_TRIALS - 1 or reach > length / 4):
                length = reach
            else:
                length /= 4
        return MOVED

    cdef double find_falls(self) noexcept nogil:
        """The share of its norm that each active block loses in Newton's move, to first order.

        They go into the active set's ``sums``. Returns the greatest.
        """
        greatest = 0.0
        self.active.sum_radial(self.active.move)
        for b in range(self.penalty.block_count):
            radius = self.penalty.radius(b, self.theta) if self.penalty.is_group(b) else 0.0
            self.active.sums[b] = -self.active.sums[b] / sqrt(radius) if radius > 0 else 0.0
            greatest = max(greatest, self.active.sums[b])
        return greatest

    cdef void project(self, double length) noexcept nogil:
        """Let the trial point be this multiple of Newton's move, within the entries' ranges.

        A group that would pass zero stops there.
        """
        copy(self.design.size, self.theta, self.trial)
        for k in range(self.active.count):
            j = self.active.entries[k]
            moved = self.theta[j] + length * self.active.move[k]
            if self.active.has_groups and length * self.active.sums[self.active.blocks[j]] >= 1:
                moved = 0.0
            self.trial[j] = clip(moved, self.low[j], self.high[j])
            self.change[k] = self.trial[j] - self.theta[j]

    cdef bint does_trial_descend(self) noexcept nogil:
        count = self.active.count
        entries = self.active.entries
        self.hessian.begin_product(count, entries, self.change, self.active.of_direction)
        self.hessian.finish_product(count, entries, self.active.of_direction, self.room)
        rise = self.penalty.rise(self.theta, self.trial)
        for k in range(count):
            rise += self.change[k] * (self.room[k] / 2 - self.neg_gradient[entries[k]])
        return rise < 0

    cdef void accept_trial(self, const double* partial) noexcept nogil:
        copy(self.design.size, self.trial, self.theta)
        vectors.axpy(self.hessian.partial_length, 1.0, partial, self.partial)

    cdef int take_sweeps(self, bint is_active_set_optimal) except -1 nogil:
        if is_active_set_optimal and self.sweep(1.0, skips_active=True):
            return 0
        cost = self.hessian.product_cost
        self.sweep(1.0, skips_active=False)
        if self.active.is_factored:
            return self.spend(cost)
        for count in range(2, SWEEPS + 1):
            self.sweep(OVERRELAXATION if count < SWEEPS else 1.0, skips_active=False)
        self.active.waste += (SWEEPS - 1) * cost
        return self.spend(SWEEPS * cost)

    cdef bint sweep(self, double relaxation, bint skips_active) noexcept nogil:
        """Move each block once. Returns whether any entry outside the groups has moved."""
        cdef bint has_moved = False
        for b in range(self.penalty.block_count):
            if self.penalty.is_group(b):
                self.move_group(b)
                continue
            for j in range(self.penalty.starts[b], self.penalty.starts[b + 1]):
                if skips_active and self.active.is_active[j]:
                    continue
                curvature = self.hessian.diagonal[j] / relaxation
                old = self.theta[j]
                self.theta[j] = self.penalty.least(j, self.pull(j) + curvature * old, curvature)
                if self.theta[j] != old:
                    self.hessian.add_change(j, self.theta[j] - old, self.partial)
                    has_moved = True
        self.hessian.end_sweep(self.partial)
        return has_moved

    cdef inline double pull(self, Py_ssize_t j) noexcept nogil:
        """One entry of the model's negative gradient, during a sweep."""
        return self.at_anchor[j] - self.hessian.product_entry(j, self.partial)

    cdef void move_group(self, Py_ssize_t b) noexcept nogil:
        """Take a proximal gradient step, shortened if the group is more curved than assumed."""
        begin = self.penalty.starts[b]
        end = self.penalty.starts[b + 1]
        start = self.trial
        pulls = self.change
        for j in range(begin, end):
            start[j] = self.theta[j]
            pulls[j] = self.pull(j)
        while True:
            for j in range(begin, end):
                self.curvatures[j] = self.majorization[b] * self.hessian.diagonal[j]
                self.room[j] = pulls[j] + self.curvatures[j] * start[j]
            self.penalty.least_in_group(b, self.room, self.curvatures, self.theta)
            by_diagonal = 0.0
            for j in range(begin, end):
                if self.theta[j] != start[j]:
                    self.hessian.add_change(j, self.theta[j] - start[j], self.partial)
                    by_diagonal += self.hessian.diagonal[j] * (self.theta[j] - start[j]) ** 2
            if by_diagonal == 0 or self.majorization[b] >= end - begin:
                return
            curvature = 0.0
            for j in range(begin, end):
                curvature += (self.theta[j] - start[j]) * (pulls[j] - self.pull(j))
            if not curvature > MAJORIZATION_SLACK * self.majorization[b] * by_diagonal:
                return
            self.majorization[b] = min(curvature / by_diagonal, end - begin)
            for j in range(begin, end):
                self.hessian.add_change(j, start[j] - self.theta[j], self.partial)

    cdef void optimize_free_entries(self, double* theta) noexcept nogil:
        """After ``minimize`` with a matrix, take an exact step on each free entry.

        The intercept goes last, so that its gradient is left at exactly zero.
        """
        for j in range(self.design.size - 1, -1, -1):
            if not self.penalty.is_free(j, self.theta[j]):
                continue
            move = self.neg_gradient[j] / self.hessian.diagonal[j]
            if self.penalty.is_free(j, self.theta[j] + move):
                theta[self.entries[j]] += move
                self.hessian.add_change(j, -move, self.neg_gradient)
                self.neg_gradient[j] = 0.0

    cdef void update_by_secant(
        self, const double* start, const double* end, const double* at_start, const double* at_end
    ) noexcept nogil:
        """Correct the matrix by a move, and by the negative gradients before and after it."""
        for j in range(self.design.size):
            entry = self.entries[j]
            self.trial[j] = end[entry] - start[entry]
            self.change[j] = at_start[entry] - at_end[entry]
        self.matrix.update_by_secant(self.trial, self.change)

    cdef int update_by_rows(
        self, Py_ssize_t count, const Py_ssize_t* changed, const double* errors, const double* f,
        double damping,
    ) except -1 nogil:
        """Correct the matrix, its factor and the gradient by the rows that changed their piece.

        ``errors`` is what the model lacks of each row's gradient, at the fitted values ``f``.
        """
        cdef Py_ssize_t done = 0, size = self.design.size, height = min(count, ROWS_AT_ONCE)
        cdef bint updates_factor = COLUMNS_PER_UPDATE * count <= self.active.count
        panel = <double*> allocate(height * (2 * size + 1), sizeof(double))
        scaled = panel + height * size
        changes = scaled + height * size
        while done < count:
            height = min(height, count - done)
            self.design.copy_rows(height, changed + done, panel)
            for r in range(height):
                i = changed[done + r]
                weight = self.loss.curvature_at(i, f[i]) + damping * self.loss.weight[i]
                changes[r] = weight - self.matrix.weights[i]
                self.matrix.weights[i] = weight
                vectors.axpy(size, -errors[i], panel + r * size, self.neg_gradient)
                if updates_factor and changes[r] != 0:
                    self.active.add_to_factor(changes[r], panel + r * size)
            self.matrix.update_by_rows(height, panel, changes, scaled)
            done += height
        PyMem_RawFree(panel)
        return self.spend(count * self.hessian.product_cost / BLAS_GAIN)
