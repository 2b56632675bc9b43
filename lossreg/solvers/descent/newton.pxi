# Proximal Newton at one lam: minimize a quadratic model with the penalty, and search along that
# move. The Hessian is kept for as long as it gives good steps.

cdef double GOAL_MARGIN = 0.2  # The model is minimized to this share of the error that suffices.
cdef double TIED_GOAL_MARGIN = 0.8  # A tied penalty's error counts what its solver has left.
# The share of the error that the model's minimizer may leave, with a matrix and without.
cdef double MATRIX_INEXACTNESS = 1e-2, COLUMN_INEXACTNESS = 4e-2
cdef double LONG_STEP = 1e3  # The columns and the fitted values are scaled to a size near 1.
cdef double RUNAWAY = 10.0  # A model has run away if it fails at this multiple of its start.
# The fixed costs of a step and of a new Hessian, in operations.
cdef double STEP_OVERHEAD = 1e4, RENEWAL_OVERHEAD = 2e4
cdef double SECANT_GAIN = 10.0  # How much longer a Hessian lasts when BFGS updates it.
cdef double USUAL_STEPS = 2  # That a point takes with a new Hessian.
cdef double SHORT_STEP = 0.05  # A step that the line search cuts below this calls for damping.
cdef double LEAST_DAMPING = 1e-12, FIRST_DAMPING = 3e-2, MOST_DAMPING = 1e3, DAMPING_DECAY = 8.0
cdef int MOST_SEARCHES = 32  # Each finds curvature for one direction. Beyond these, all are damped.
cdef Py_ssize_t FEW_CHANGES = 4  # Up to one row in so many, an update is quicker than a new matrix.
# It gives up after so many steps that neither halve the error nor lower the value by this share.
# A tied penalty gets more, since its KKT error must fall long after the value has settled.
cdef int MOST_STALLS = 2, MOST_TIED_STALLS = 20
cdef double LEAST_FALL = 1e-6


cpdef enum Outcome:
    PROVEN  # The KKT error bounds the gap, and is within the aim.
    CONVERGED  # The KKT error is within the aim, but only the duality gap can prove the point.
    STALLED
    EXHAUSTED  # The steps or the time ran out.


@cython.final
cdef class Newton(Point):
    """Solves one problem at any lam, each from the points before it."""

    cdef Model model
    cdef BlockModel block_model  # The same model, or None if the penalty is tied.
    cdef StepLine line  # Its start is the point from which the last step was taken.
    cdef Shifts shifts
    cdef History history

    # The model is expanded at the anchor. That is the line's start, unless it is a prediction.
    cdef double* anchor
    cdef double* at_start  # The negative gradient at the line's start.
    cdef double start_gradient_size
    cdef bint is_anchor_predicted
    cdef Py_ssize_t* changed_rows

    # The progress at the present lam.
    cdef double goal  # The KKT error to which the model is minimized next.
    cdef double start_error, least_error, least_at_search
    cdef double start_violation, least_violation
    cdef bint has_refined
    cdef double predicted_error  # The error that was left after the last point's first step.
    cdef Py_ssize_t steps, max_steps
    cdef int stalls, searches_left

    # The state of the Hessian.
    cdef bint is_stale
    cdef bint is_current  # Whether it is known to be exact at the present point.
    cdef bint is_loss_itself  # Whether the model is the loss, on all the entries.
    cdef double patience  # The further steps that it may cost, before a new one is cheaper.
    cdef double damping  # For the next Hessian, as a share of the mean curvature.
    cdef double added_curvature  # What the present one has, for each unit of a row's weight.
    cdef bint is_damped

    def __init__(
        self, Design design, Loss loss, GridPenalty penalty, bint has_intercept, shifts, start,
        Py_ssize_t max_steps,
    ):
        """A single intercept is the last entry. ``shifts`` is the table that ``Shifts`` takes."""
        Point.__init__(self, design, loss, penalty, start)
        if penalty.is_tied:
            self.model = TiedModel(design, loss, penalty)
        else:
            self.model = self.block_model = BlockModel(design, loss, penalty, has_intercept)
        self.line = StepLine(loss, penalty)
        self.shifts = Shifts(shifts, self.size)
        self.history = History(self.size, self.size)
        self.anchor = self.new_doubles(self.size)
        self.at_start = self.new_doubles(self.size)
        if loss.is_piecewise and not loss.is_quadratic:
            self.changed_rows = self.new_indices(loss.length // FEW_CHANGES + 1)
        self.max_steps = max_steps
        self.predicted_error = INFINITY
        self.is_stale = True

    cdef void hold_all(self) noexcept:
        """For least squares, form X'X once if it fits, after which no point reads X."""
        cdef bint fits = self.penalty.is_tied or self.loss.prefers_matrix(self.design)
        if self.loss.is_quadratic and fits:
            self.model.add_all()
            self.is_loss_itself = True

    cdef void remember(
        self, double lam, const double* theta, const Py_ssize_t* entries, const double* dual
    ) noexcept nogil:
        """Add an earlier solution, with the rows' gradient there. The last must be the start.

        Ours are the listed ``entries`` of that ``theta``.
        """
        for j in range(self.size):
            self.anchor[j] = theta[entries[j]]
        self.design.dot_each(self.size, self.design.every, dual, -1.0, self.neg_gradient)
        self.history.add(lam, self.anchor, self.neg_gradient)

    cdef int solve(self, double lam, double aim, bint trusts_kkt) except -1 nogil:
        """Move ``theta`` to the solution. Returns an ``Outcome``."""
        self.aim = aim
        self.trusts_kkt = trusts_kkt
        outcome = self.iterate(lam)
        self.history.add(lam, self.theta, self.neg_gradient)
        return outcome

    cdef int iterate(self, double lam) except -1 nogil:
        self.penalty.set_lam(lam)
        self.stalls = 0
        self.start_error = self.least_error = self.least_at_search = INFINITY
        self.start_violation = self.least_violation = INFINITY
        self.has_refined = False
        if self.history.count > 0 and not self.history.ends_at(lam):
            self.predict(lam)
        else:
            self.searches_left = 0  # A distant start lacks curvature in too many directions.
            if self.penalty.is_tied:  # It may have another multiplier, and so a new solution.
                self.steps = 0
            self.fit()
            self.evaluate()
            if self.has_converged():
                return self.verdict()
            if self.is_exhausted():
                return EXHAUSTED
            self.expand_here()

        while True:
            self.update_model()
            if not self.minimize_model():
                if not self.has_run_away():
                    return self.give_up()
                self.undo_and_damp()
                continue
            if self.is_loss_itself and self.is_proven_by_model():
                return PROVEN
            self.fit()
            self.model.spend(self.step_cost())
            has_searched = self.may_follow_pieces()
            if has_searched and self.follow_pieces():
                continue
            self.evaluate()
            self.update_by_secant()
            if self.has_converged():
                return self.verdict()
            is_at_resolution = self.is_at_resolution()
            if is_at_resolution and not self.has_refined and self.verdict_at_stall() == PROVEN:
                return PROVEN

            if not self.does_step_stand():
                if is_at_resolution:  # Neither a search nor a new Hessian could help.
                    return self.verdict_at_stall()
                if not (has_searched or self.loss.is_quadratic):
                    self.search()
                    self.evaluate()
                    if self.has_converged():
                        return self.verdict()
                self.is_stale = not self.is_current
                if self.has_stalled():
                    return self.verdict_at_stall()
            if self.is_exhausted():
                return EXHAUSTED
            self.expand_here()

    cdef inline Outcome verdict(self) noexcept nogil:
        return PROVEN if self.kkt.is_bound else CONVERGED

    cdef int give_up(self) except -1 nogil:
        """The model could not be minimized. Unless it is the loss itself, its step is undone.

        If the step stands, the gradient must follow it, since the next model is expanded there.
        """
        if self.loss.is_quadratic:
            self.fit()
            self.evaluate()
        else:
            copy(self.size, self.line.start, self.theta)
        return EXHAUSTED if self.design.deadline.expired else STALLED

    cdef bint has_run_away(self) noexcept nogil:
        """Whether the model has failed for lack of curvature, so that damping may mend it."""
        if self.loss.is_quadratic or self.is_exhausted() or self.damping >= MOST_DAMPING:
            return False
        start_size = 1 + rows.largest_size(self.size, self.line.start)
        return rows.largest_size(self.size, self.theta) > RUNAWAY * start_size

    cdef int undo_and_damp(self) except -1 nogil:
        copy(self.size, self.line.start, self.theta)
        self.damp(0.0)
        self.fit()
        self.evaluate()
        self.expand_here()
        return 0

    cdef inline bint is_exhausted(self) noexcept nogil:
        return self.steps >= self.max_steps or self.design.deadline.expired

    # Where a step starts.

    cdef int predict(self, double lam) except -1 nogil:
        """Start from the polynomial in lam through the last few solutions.

        The same polynomial predicts the gradient there, so the first step needs no pass over X. A
        model that is exact between the rows' changes of piece stays at the last solution instead.
        """
        cdef bint has_kink
        if not self.has_derivatives:
            self.fit()
            self.differentiate()
        self.steps = 0
        self.searches_left = MOST_SEARCHES
        self.start_step()
        self.check(self.theta, 0.0)
        self.start_error = self.least_error = 2 * self.kkt.error
        self.start_violation = self.least_violation = 2 * self.kkt.violation
        self.goal = self.inexactness() * min(self.predicted_error, self.start_error)
        self.history.extrapolate(lam, self.history.thetas, self.theta)
        if not (self.has_piecewise_matrix() or self.is_loss_itself):
            self.is_anchor_predicted = True
            copy(self.size, self.theta, self.anchor)
            self.history.extrapolate(lam, self.history.gradients, self.neg_gradient)
            self.check(self.anchor, 0.0)
        for j in range(self.size):
            before = self.line.start[j]
            has_kink = self.penalty.l1[j] > 0 or self.penalty.norm[j] > 0
            if before == 0 or (has_kink and self.theta[j] * before < 0):
                self.theta[j] = 0.0
            self.theta[j] = self.penalty.clipped(j, self.theta[j])
        return 0

    cdef void start_step(self) noexcept nogil:
        self.line.start_at(self.theta, self.f)
        copy(self.size, self.theta, self.anchor)
        copy(self.size, self.neg_gradient, self.at_start)
        self.start_gradient_size = self.gradient_size
        self.is_anchor_predicted = False

    cdef void expand_here(self) noexcept nogil:
        """Prepare a step from the present point, and decide whether it needs a new Hessian."""
        error = self.kkt.error
        rate = min(error / self.start_error, self.kkt.violation / self.start_violation, 0.5)
        steps_left = log(self.aim / (self.share * error)) / log(rate)
        if self.steps > 1:
            self.patience -= 1
        if not self.is_current and self.patience < max(steps_left - USUAL_STEPS, 0.0):
            self.is_stale = True
        self.start_error = error
        self.least_error = min(error, self.least_error)
        self.start_violation = self.kkt.violation
        self.least_violation = min(self.kkt.violation, self.least_violation)
        self.goal = self.inexactness() * error
        if self.loss.is_piecewise:  # Its model is exact once no row changes its piece.
            self.goal = min(self.goal, error * error)
        self.start_step()

    cdef double inexactness(self) noexcept nogil:
        if self.loss.is_quadratic:
            return 0.0
        return COLUMN_INEXACTNESS if self.model.matrix is None else MATRIX_INEXACTNESS

    # The step.

    cdef int update_model(self) except -1 nogil:
        """Let the violators join the working set, and renew the Hessian if that is due."""
        self.model.add_violators(self.ratios)
        self.is_stale = self.is_stale or self.model.hessian.follows_loss
        if not (self.is_stale or self.model.is_hessian_unfit()):
            return 0
        added = 0.0
        if not self.loss.is_quadratic:
            mean = vectors.sum_of(self.loss.length, self.loss.curvatures) / self.loss.total_weight
            added = max(self.damping, LEAST_DAMPING) * (mean if mean > 0 else 1.0)
        if not self.model.update_hessian(self.is_stale, added):
            return 0
        self.is_stale = False
        self.added_curvature = added
        self.is_damped = self.damping > 0
        self.damping = self.damping / DAMPING_DECAY if self.damping >= FIRST_DAMPING else 0.0
        self.patience = (RENEWAL_OVERHEAD + self.model.hessian.renewal_cost) / self.step_cost()
        if self.uses_secants():
            self.patience *= SECANT_GAIN
        return 0

    cdef double step_cost(self) noexcept nogil:
        return STEP_OVERHEAD + self.design.stored + self.model.design.stored + self.loss.cost

    cdef int minimize_model(self) except -1 nogil:
        margin = TIED_GOAL_MARGIN if self.penalty.is_tied else GOAL_MARGIN
        goal = max(self.goal, margin * self.aim / self.share)
        size = self.usual_size()
        is_minimized = self.model.minimize(self.anchor, self.neg_gradient, self.theta, size, goal)
        self.shifts.subtract_medians(self.theta)
        self.steps += 1
        self.is_current = self.loss.is_quadratic
        self.model.spend(STEP_OVERHEAD)
        return is_minimized

    cdef bint is_proven_by_model(self) noexcept nogil:
        """For least squares, the model's gradient is the true one, and needs no pass over X."""
        if self.design.deadline.expired:  # The matrix may be incomplete.
            return False
        if self.block_model is not None:
            self.block_model.optimize_free_entries(self.theta)
        for j in range(self.size):
            self.neg_gradient[self.model.entries[j]] = self.model.neg_gradient[j]
        self.check(self.theta, 0.0)
        return self.kkt.is_bound and self.kkt.error <= self.aim

    cdef int verdict_at_stall(self) except -1 nogil:
        """Beside a tiny L1 weight, rounding keeps the KKT error large.

        An L2 term may still bound the gap, or else the gradient after one more Newton step.
        """
        self.has_refined = True
        if self.penalty.is_tied or not self.kkt.is_bound:
            return STALLED
        gap = self.penalty.gap_by_curvature(self.theta, self.neg_gradient)
        if gap <= self.aim * self.kkt.value:
            return PROVEN
        self.evaluate(refines_all=True)
        return PROVEN if self.has_converged() and self.kkt.is_bound else STALLED

    cdef inline bint uses_secants(self) noexcept nogil:
        """The solver of a tied penalty would have to factorize the matrix after each."""
        return not (self.model.matrix is None or self.loss.is_piecewise or self.penalty.is_tied)

    cdef void update_by_secant(self) noexcept nogil:
        if self.steps == 1:
            self.predicted_error = self.kkt.error
        if self.uses_secants():
            self.block_model.update_by_secant(
                self.line.start, self.theta, self.at_start, self.neg_gradient
            )

    # The safeguards.

    cdef bint does_step_stand(self) noexcept nogil:
        """A full step stands if it halves the least error or violation so far.

        The error alone would misjudge it where some weights are tiny, as for columns in large
        units. A very long step never stands: with a bounded gradient, both can fall as the loss
        soars.
        """
        for j in range(self.size):
            if not fabs(self.theta[j] - self.line.start[j]) < LONG_STEP:
                return False
        cdef bint has_halved = self.kkt.error < self.least_error / 2
        has_halved |= self.kkt.violation < self.least_violation / 2
        return has_halved and not self.is_steep()

    cdef double search(self) except -1 nogil:
        """Search along the step, and damp the next Hessian if the step was far too long."""
        # Each fitted value is off by rounding, relative to its own size or to the usual one.
        start_size = 1 + rows.largest_size(self.loss.length, self.line.start_f)
        noise = GRADIENT_ROUNDING * self.start_gradient_size * start_size
        length = self.line.search(self.theta, self.f, noise, self.is_steep())
        self.model.spend(self.line.trials * self.loss.cost)
        if length >= SHORT_STEP or self.is_anchor_predicted:
            return length
        if self.searches_left > 0 and self.has_piecewise_matrix():
            self.searches_left -= 1
            return length
        self.damp(length)
        return length

    cdef int damp(self, double length) except -1 nogil:
        """Go on from ``theta`` with a new Hessian, after a step of which this share was of use."""
        present = max(DAMPING_DECAY * self.damping, LEAST_DAMPING)
        wanted = max(4 * present / max(length, DBL_EPSILON), FIRST_DAMPING)
        self.damping = min(wanted, max(30 * present, 1.0), MOST_DAMPING)
        self.is_damped = self.is_stale = True
        return self.model.go_back_to(self.theta)

    cdef bint has_stalled(self) noexcept nogil:
        """Count a step that did not stand. The trapezoid rule gives the objective's fall."""
        fall = -self.penalty.rise(self.line.start, self.theta)
        for j in range(self.size):
            move = self.theta[j] - self.line.start[j]
            fall += move * (self.at_start[j] + self.neg_gradient[j]) / 2
        size = self.kkt.value + vectors.l1_norm(self.loss.length, self.loss.gradient)
        cdef bint has_halved = self.least_error < self.least_at_search / 2
        self.least_at_search = self.least_error
        if has_halved or fall > min(self.aim, LEAST_FALL) * size:
            self.stalls = 0
        else:
            self.stalls += 1
        return self.stalls >= (MOST_TIED_STALLS if self.penalty.is_tied else MOST_STALLS)

    # A loss of quadratic pieces, whose model is exact but for the rows that change their piece.

    cdef inline bint has_piecewise_matrix(self) noexcept nogil:
        if self.is_damped or self.penalty.is_tied:
            return False
        return self.loss.is_piecewise and self.model.matrix is not None

    cdef inline bint may_follow_pieces(self) noexcept nogil:
        if self.loss.is_quadratic or self.is_anchor_predicted or self.is_exhausted():
            return False
        return self.has_piecewise_matrix()

    cdef int follow_pieces(self) except -1 nogil:
        """Search along the step, and correct the model by the rows that changed their piece.

        The next step then needs no gradient from X. Returns False if no rows or too many changed.
        """
        cdef Py_ssize_t count = 0
        length = self.search()
        if self.is_damped:
            return False
        errors = self.loss.room
        self.loss.find_model_errors(self.model.matrix.weights, self.line.start_f, self.f, errors)
        for i in range(self.loss.length):
            if errors[i] != 0:
                self.changed_rows[count] = i
                count += 1
                if FEW_CHANGES * count >= self.loss.length:
                    return False
        self.is_current = True
        if count == 0:
            return False
        entries = self.model.entries
        of_model = self.model.neg_gradient
        for j in range(self.model.design.size):
            of_model[j] = between(self.neg_gradient[entries[j]], of_model[j], length)
        self.block_model.update_by_rows(
            count, self.changed_rows, errors, self.f, self.added_curvature
        )
        for j in range(self.model.design.size):
            self.neg_gradient[entries[j]] = of_model[j]
        self.goal = 0.0
        self.start_step()
        return True
