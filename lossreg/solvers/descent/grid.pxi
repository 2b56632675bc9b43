# A whole grid: proximal Newton on runs of neighbouring values of lam, each on one strong set.
#
# A solution is accepted once every excluded column meets the KKT conditions. Otherwise the
# violators join the strong set, and it is solved again.

cpdef enum:
    UNSCREENED = 400  # Up to this many entries, all are in the strong set.

cdef double COLUMNS_PER_POINT = 20  # For least squares, X'X of so many costs as much as one point.
# A run shares a strong set and a pass over X. Its length is chosen so that about so many columns
# enter in it, within these limits. It spans at most this ratio of lam for each point.
cdef Py_ssize_t ENTERING = 15, SHORTEST_RUN = 8, LONGEST_RUN = 16
cdef double RUN_RATIO = 0.928
cdef double PASSES_PER_CHECK = 10  # A run is cut short once it has cost so many passes over X.
cdef double PASSES_PER_POINT = 2  # Without screening.
cdef Py_ssize_t FEW_ROWS = 500  # Up to here, points cost little, and runs are twice as long.
cdef double ROUGH_AIM = 1e-3  # A first aim, while the strong set may still lack many columns.
# A grid pauses after so much work, or with so many nonzero coefficients in its solutions. The
# caller can then show its progress, or stop at its ``max_size``.
cdef double PAUSE_OPERATIONS = 1e8
cdef Py_ssize_t PAUSE_NONZEROS = 2**16


@cython.final
cdef class Grid(Storage):
    """It holds the last solution, from which the next starts."""

    cdef Design design
    cdef Loss loss
    cdef GridPenalty penalty
    cdef object shifts
    cdef bint has_intercept
    cdef Py_ssize_t max_steps
    cdef double* theta

    cdef Newton newton  # On the strong set.
    cdef Py_ssize_t* entries  # The strong set's, among all entries.
    cdef bint is_screened
    cdef Screen screen
    cdef History history  # The last accepted points, with the rows' gradient at each.
    cdef Run run
    cdef double run_end  # The strong set was chosen for this lam.
    cdef Py_ssize_t run_length, length_factor

    # The present call of ``solve``.
    cdef Solutions found
    cdef Outcome outcome  # Of the last point. All before it are proven.
    cdef double aim, spent
    cdef bint trusts_kkt

    def __init__(
        self, Design design, Loss loss, GridPenalty penalty, bint has_intercept, shifts, start,
        Py_ssize_t max_steps,
    ):
        """A single intercept is the last entry. ``shifts`` is the table that ``Shifts`` takes."""
        if design.size != penalty.size or design.length != loss.length:
            raise ValueError("The design does not match the penalty and the loss.")
        self.design = design
        self.loss = loss
        self.penalty = penalty
        self.has_intercept = has_intercept
        self.shifts = shifts
        self.max_steps = max_steps
        self.theta = self.keep_doubles(np.array(start), design.size)
        self.entries = self.new_indices(design.size)
        self.is_screened = design.size > UNSCREENED and not penalty.is_tied
        self.length_factor = 2 if design.length <= FEW_ROWS else 1
        self.run_length = self.length_factor * SHORTEST_RUN

    def solve(self, const double[::1] lambdas, double aim, bint trusts_kkt):
        """Solve at each lam in turn, until a point is not proven or a pause is due.

        Returns the entries that are ever nonzero, a row of their values for each point, and the
        outcome of the last point.
        """
        cdef Py_ssize_t done = 0, count = lambdas.shape[0]
        self.found = Solutions(self.design.size)
        self.outcome = PROVEN
        self.aim = aim
        self.trusts_kkt = trusts_kkt
        self.spent = 0
        self.design.deadline.check()
        with nogil:
            while done < count and self.outcome == PROVEN and not self.is_pause_due():
                if self.is_screened:
                    self.solve_with_screen(count - done, &lambdas[done])
                else:
                    self.solve_on_all(lambdas[done])
                done = self.found.count
        entries, table = self.found.table()
        self.found = self.run = None
        return entries, table, self.outcome

    def expect(self, Py_ssize_t count):
        """For so many points of least squares, it may pay to form all of X'X."""
        if not self.loss.is_quadratic or count * COLUMNS_PER_POINT < self.design.size:
            return
        if self.is_screened and holds_gram(self.design.size, self.design.stored):
            self.stop_screening()
        if not self.is_screened:
            if self.newton is None:
                self.use_all()
            self.newton.hold_all()

    def set_fixed(self, const double[:, ::1] weights):
        """Replace the penalty's fixed weights. The next call of ``solve`` must have one lam."""
        size = self.design.size
        if weights.shape[0] != 3 or weights.shape[1] != size:
            raise ValueError("The weights do not match the penalty.")
        copy(3 * size, &weights[0, 0], self.penalty.fixed)
        if self.newton is not None:
            for k in range(3):
                own = self.newton.penalty.fixed + k * self.newton.size
                for j in range(self.newton.size):
                    own[j] = weights[k, self.entries[j]]

    def point(self):
        """The last solution, or else the start."""
        return array_of(self.design.size, self.theta)

    def dual(self):
        """The rows' gradient at the last point, unless that was proven."""
        return array_of(self.loss.length, self.loss.gradient)

    def distance(self, double lam):
        """The greatest factor by which a block at zero exceeds its KKT condition at ``lam``."""
        cdef Screen screen = self.screen
        if screen is None:
            screen = Screen(self.design, self.loss, self.penalty, lam, self.point())
        if self.is_screened:  # Only then does each check move it along.
            self.screen = screen
        with nogil:
            screen.find_ratios(self.theta, lam)
        return screen.greatest_ratio()

    cdef inline bint is_pause_due(self) noexcept nogil:
        if self.found.count == 0:
            return False
        return self.spent > PAUSE_OPERATIONS or self.found.nonzero_count > PAUSE_NONZEROS

    cdef int solve_on_all(self, double lam) except -1 nogil:
        if self.newton is None:
            self.use_all()
        self.solve_at(lam, self.aim)
        self.move_to(self.newton.theta)
        return self.found.add(self.design.size, self.entries, self.newton.theta)

    cdef int solve_with_screen(self, Py_ssize_t count, const double* lambdas) except -1 nogil:
        """Accept some of the first values, unless so many columns are needed that all are used."""
        cdef bint is_rough = False
        while True:
            length = self.begin_run(count, lambdas)
            if not self.is_screened:
                self.outcome = PROVEN  # That of a rejected run does not count.
                return 0
            if is_rough:
                self.solve_run(1, lambdas, ROUGH_AIM)
            else:
                self.solve_run(length, lambdas, self.aim)
            accepted = self.screen.check(self.run.count, lambdas, self.run.duals, self.theta)
            self.spent += self.design.stored
            self.move_past(accepted, lambdas)
            if accepted > 0 and not is_rough:
                if accepted < self.run.count:
                    self.outcome = PROVEN
                return self.accept(accepted)
            if self.design.deadline.expired:
                self.outcome = EXHAUSTED
                return self.accept(1)
            is_rough = accepted == 0 and self.screen.lacks_many() and self.aim < ROUGH_AIM

    cdef Py_ssize_t begin_run(self, Py_ssize_t count, const double* lambdas) except -1 nogil:
        """The length of the next run. If need be, choose a strong set for its last value."""
        count = min(count, self.run_length)
        cdef bint has_strong_set = self.newton is not None and self.screen.violator_count == 0
        if has_strong_set and self.run_end <= lambdas[0]:
            return count_at_least(count, lambdas, self.run_end)
        span = RUN_RATIO ** <double> self.run_length
        if has_strong_set and count == 1 and lambdas[0] >= span * self.run_end:
            return 1  # Points that come one at a time share a strong set too.
        count = count_at_least(count, lambdas, span * lambdas[0])
        self.run_end = lambdas[count - 1]
        if self.screen is None:
            self.make_screen(lambdas[0])
        size = self.screen.choose_strong_set(self.theta, self.run_end)
        if 2 * size > self.design.size or self.is_matrix_dearer_than_passes():
            self.stop_screening()
        else:
            self.use_strong_set()
        return count

    cdef bint is_matrix_dearer_than_passes(self) noexcept nogil:
        """A new strong set needs a new X'X, which otherwise only grows. It saves passes over X."""
        if self.newton is None or self.newton.model.matrix is None or not self.loss.is_piecewise:
            return False
        passes = PASSES_PER_POINT * self.run_length
        return self.newton.model.matrix.renewal_cost > passes * self.design.stored

    cdef int solve_run(self, Py_ssize_t count, const double* lambdas, double aim) except -1 nogil:
        """Solve on the strong set, up to the first point that is not proven there.

        The points after a violation are wasted, so costly ones are checked sooner.
        """
        budget = self.spent + PASSES_PER_CHECK * self.design.stored
        with gil:
            self.run = None  # Its memory is released first.
            self.run = Run(count, self.newton.size, self.loss.length)
        for k in range(count):
            self.solve_at(lambdas[k], aim)
            self.run.add(self.newton.theta, self.loss.gradient)
            if self.outcome != PROVEN or self.spent > budget:
                break
        return 0

    cdef int solve_at(self, double lam, double aim) except -1 nogil:
        before = self.newton.model.spent
        self.outcome = <Outcome> self.newton.solve(lam, aim, self.trusts_kkt)
        self.spent += self.newton.model.spent - before
        return 0

    cdef void move_past(self, Py_ssize_t accepted, const double* lambdas) noexcept nogil:
        """Go on from the first point of the run that was not accepted, or else from its last."""
        before = count_nonzero(self.design.size, self.theta)
        count = min(accepted + 1, self.run.count)
        for k in range(max(count - <Py_ssize_t> MEMORY, 0), count):
            self.move_to(self.run.theta(k))
            self.history.add(lambdas[k], self.theta, self.run.dual(k))
        entered = max(count_nonzero(self.design.size, self.theta) - before, 1)
        length = ENTERING * accepted // (entered + self.screen.violator_count)
        length = max(length, self.length_factor * SHORTEST_RUN)
        self.run_length = min(length, self.length_factor * LONGEST_RUN)

    cdef void move_to(self, const double* values) noexcept nogil:
        """The values are on the strong set. The entries outside it are zero already."""
        for j in range(self.newton.size):
            self.theta[self.entries[j]] = values[j]

    cdef int accept(self, Py_ssize_t count) except -1 nogil:
        for k in range(count):
            self.found.add(self.newton.size, self.entries, self.run.theta(k))
        return 0

    # Making the objects of a strong set, for which the GIL is taken.

    cdef int make_screen(self, double lam) except -1 with gil:
        self.screen = Screen(self.design, self.loss, self.penalty, lam, self.point())
        return 0

    cdef int stop_screening(self) except -1 with gil:
        self.is_screened = False
        self.screen = self.newton = None
        return 0

    cdef int use_all(self) except -1 with gil:
        if isinstance(self.design, SparseDesign) and not self.penalty.is_tied:
            self.use_blocks(np.arange(self.penalty.block_count))
        else:
            for j in range(self.design.size):
                self.entries[j] = j
            self.start_newton(self.design, self.penalty, self.shifts, self.point())
        self.history = None
        return 0

    cdef int use_strong_set(self) except -1 with gil:
        self.newton = None  # Its memory is released first.
        if self.history is None:
            self.history = History(self.design.size, self.loss.length)
        return self.use_blocks(self.screen.strong_blocks())

    cdef int use_blocks(self, Py_ssize_t[::1] blocks) except -1:
        """They go in the order of their columns' lengths, where the processor can predict those.

        So a single intercept stays the last.
        """
        cdef Py_ssize_t b, size = 0, count = blocks.shape[0]
        cdef Py_ssize_t[::1] lengths = np.empty(count, np.intp)
        for k in range(count):
            lengths[k] = self.design.stored_in(self.penalty.starts[blocks[k]])
        cdef Py_ssize_t[::1] order = np.argsort(lengths, kind="stable")
        cdef Py_ssize_t[::1] starts = np.zeros(count + 1, np.intp)
        for k in range(count):
            b = blocks[order[k]]
            for j in range(self.penalty.starts[b], self.penalty.starts[b + 1]):
                self.entries[size] = j
                size += 1
            starts[k + 1] = size
        entries = np.array(<Py_ssize_t[:size]> self.entries)
        shifts = places_among(self.shifts, entries, self.design.size)
        penalty = self.penalty.part(entries, starts)
        return self.start_newton(self.design.part(entries), penalty, shifts, self.point()[entries])

    cdef int start_newton(self, Design design, GridPenalty penalty, shifts, start) except -1:
        """It takes over the last accepted points, the oldest first."""
        self.newton = Newton(
            design, self.loss, penalty, self.has_intercept, shifts, start, self.max_steps
        )
        count = 0 if self.history is None else self.history.count
        with nogil:
            for k in range(count - 1, -1, -1):
                self.newton.remember(
                    self.history.lambdas[k], self.history.thetas[k], self.entries,
                    self.history.gradients[k],
                )
        return 0


def places_among(table, entries, Py_ssize_t size):
    """The places in ``entries`` of those rows of the table that are wholly among them."""
    if len(table) == 0:
        return table
    places = np.full(size, -1)
    places[entries] = np.arange(len(entries))
    table = places[table]
    return table[(table >= 0).all(axis=1)]


cdef Py_ssize_t count_at_least(
    Py_ssize_t count, const double* lambdas, double least
) noexcept nogil:
    """How many of the decreasing values are not below ``least``. The first always counts."""
    for k in range(1, count):
        if lambdas[k] < least:
            return k
    return count


cdef Py_ssize_t count_nonzero(Py_ssize_t n, const double* values) noexcept nogil:
    cdef Py_ssize_t count = 0
    for j in range(n):
        count += values[j] != 0
    return count
