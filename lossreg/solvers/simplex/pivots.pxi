# The pivots of the simplex method, on a working set of terms.

cdef double HORIZON = 8  # The heap takes the kinks within this multiple of the nearest one's step.
cdef double LEAST_PIVOT = 1e-11  # A smaller rate, relative to the direction, is rounding error.

cdef double PIVOT_MARGIN = 0.5  # Pivots go on down to this share of the error that the gap allows.
cdef double FACTOR_ERROR = 1e-6  # With a greater relative error, it is computed again.
cdef double LEAST_SPEED = 0.01  # Relative to the direction, which may move only rows outside.


cdef struct Kink:
    double step
    Py_ssize_t term


@cython.final
cdef class Pivots(Storage):
    """Term i is ``theta`` times entry i of each column, less a constant.

    Its slopes are ``low`` and ``high`` on the two sides of 0. ``basis`` holds a term or FREE in
    each place, and ``basis_rows`` their entries. ``gradient`` is that of all terms outside the
    basis, in or out of the working set, and of the quadratic terms, whose second derivatives are
    ``curvature``.
    """

    cdef Py_ssize_t size, count, capacity
    cdef Py_ssize_t loss_count  # So many of the first terms are rows of the loss.
    cdef Py_ssize_t most_pivots  # For one run.
    cdef double operations  # Since the caller last cleared it.
    cdef Py_ssize_t updates  # The pivots whose rounding errors the edges have gathered.
    cdef Py_ssize_t* basis
    cdef double* basis_rows
    cdef double* edges  # Edge k moves place k of the basis by 1, and holds the others.
    cdef FreeEdges free
    cdef int* interchanges
    cdef double* theta
    cdef double* gradient
    cdef const double* noise  # The rounding error of each entry of the gradient.
    cdef double* curvature
    cdef double* direction
    cdef double* multiples  # Of the last pivot's edge, which it took from each other one.
    # For each term. They share the memory of the columns.
    cdef double* columns
    cdef double* residuals
    cdef double* sides
    cdef double* low
    cdef double* high
    cdef double* rates
    cdef double* steps  # To the kinks that are not on the heap.
    cdef Kink* heap  # Some kinks ahead, with the nearest on top.
    cdef Py_ssize_t ahead
    cdef double least_rate  # A term that moves more slowly is never met.

    def __init__(self, Py_ssize_t size, noise):
        self.size = size
        self.noise = self.keep_doubles(noise, size)
        self.basis = self.new_indices(size)
        self.basis_rows = self.new_doubles(size * size)
        self.edges = self.new_doubles(size * size)
        self.free = FreeEdges(size)
        self.interchanges = <int*> self.new_zeros(size, sizeof(int))
        self.theta = self.new_doubles(size)
        self.gradient = self.new_doubles(size)
        self.curvature = self.new_doubles(size)
        self.direction = self.new_doubles(size)
        self.multiples = self.new_doubles(size)

    def __dealloc__(self):
        PyMem_RawFree(self.columns)

    cdef int resize(self, Py_ssize_t count) except -1 nogil:
        """Make room for so many terms, which the caller then writes."""
        if count > self.capacity:
            self.columns = <double*> reallocate(
                self.columns, (self.size + 8) * (count + 1), sizeof(double)
            )
            self.capacity = count
        self.count = count
        self.residuals = self.columns + self.size * count
        self.sides = self.residuals + count
        self.low = self.sides + count
        self.high = self.low + count
        self.rates = self.high + count
        self.steps = self.rates + count
        self.heap = <Kink*> (self.steps + count)
        return 0

    cdef inline double* edge(self, Py_ssize_t k) noexcept nogil:
        return self.edges + k * self.size

    cdef inline double rounding_along(self, Py_ssize_t k) noexcept nogil:
        """The error in the slope along an edge, which is long on correlated columns."""
        return absolute_dot(self.size, self.edge(k), self.noise)

    cdef bint invert(self) noexcept nogil:
        """Find the edges from the rows of the basis. False if those are dependent."""
        cdef Py_ssize_t j, k
        cdef int failure, size = self.size
        for k in range(size):
            for j in range(size):
                self.edge(k)[j] = self.basis_rows[j * size + k]
        dgetrf(&size, &size, self.edges, &size, self.interchanges, &failure)
        if failure == 0:
            dgetri(&size, self.edges, &size, self.interchanges, self.direction, &size, &failure)
        self.updates = 0
        return failure == 0

    cdef int run(self, double radius, Crossings crossings, Deadline deadline) except -1 nogil:
        """Pivot, and return whether no edge is left that falls by more than rounding error.

        It stops after ``most_pivots``, or after a move as long as ``radius``, at which other terms
        would change sides.
        """
        cdef Py_ssize_t place = -1
        cdef double slope, cost = 2.0 * self.size * self.count
        self.free.is_current = False
        for _ in range(self.most_pivots):
            place = self.choose_edge(&slope)
            self.operations += cost
            if place < 0 or deadline.spend(cost):
                break
            if not self.follow_edge(place, slope, radius, crossings):
                break
        return place < 0

    cdef Py_ssize_t choose_edge(self, double* slope) noexcept nogil:
        """Set ``direction`` to the steepest edge down, and return its place, or else -1.

        Edges without a term go first. Those that are FREE move together, by Newton's method.
        """
        cdef Py_ssize_t k, term, best = -1, rank = 0
        cdef double rise, up, down, steepness, sign = 0, steepest = 0
        for k in range(self.size):
            term = self.basis[k]
            if min(term, 0) > rank:
                continue
            rise = dot(self.size, self.gradient, self.edge(k))
            up = rise + self.high[term] if term > FREE else rise
            down = -rise - self.low[term] if term > FREE else -rise
            if min(up, down) >= 0:
                continue
            steepness = -min(up, down) / sqrt(dot(self.size, self.edge(k), self.edge(k)))
            if steepness <= steepest and min(term, 0) == rank:
                continue
            if -min(up, down) > PIVOT_MARGIN * self.rounding_along(k):
                best = k
                steepest = steepness
                rank = min(term, 0)
                sign = 1 if up < down else -1
                slope[0] = min(up, down)
        if rank == FREE:
            if not self.free.is_current:
                self.free.factorize(self.basis, self.edges, self.curvature)
            slope[0] = self.free.find_direction(self.edges, self.gradient, self.direction)
        elif best >= 0:
            memcpy(self.direction, self.edge(best), self.size * sizeof(double))
            scale_by(self.size, sign, self.direction)
        return best

    cdef bint follow_edge(
        self, Py_ssize_t place, double slope, double radius, Crossings crossings
    ) noexcept nogil:
        """Go to the least value along the direction, past any number of kinks.

        Returns False if that is beyond the radius.
        """
        cdef Py_ssize_t j, leaving = self.basis[place]
        cdef double limit, jump, bend = 0
        cdef bint is_meeting
        cdef Kink kink
        for j in range(self.size):
            bend += self.curvature[j] * self.direction[j] ** 2
        if leaving == FREE and fabs(slope + bend) > FACTOR_ERROR * bend:  # Newton's step is 1.
            self.free.is_current = False
        self.find_kinks()
        limit = radius / self.speed()
        if leaving > FREE:
            self.set_side(leaving, 1 if self.rates[leaving] > 0 else -1)
            self.basis[place] = LOOSE
        while self.has_kink_ahead():
            kink = self.pop_kink()
            if kink.step > limit or slope + bend * kink.step > 0:
                break
            j = kink.term
            is_meeting = crossings is not None and crossings.meets_at(j)
            jump = crossings.jump() if is_meeting else self.high[j] - self.low[j]
            slope += jump * fabs(self.rates[j])
            if slope + bend * kink.step >= 0:
                self.move(kink.step)
                self.enter(place, j)
                return True
            if is_meeting:
                crossings.cross(kink.step)
            else:
                self.set_side(j, -self.sides[j])
        if bend > 0 and slope + bend * limit > 0:  # The least value is between two kinks.
            self.move(-slope / bend)
            if leaving != FREE:
                self.enter(place, FREE)
            return True
        if limit < INFINITY:
            self.move(limit)
        return False

    cdef double speed(self) noexcept nogil:
        """How fast a typical row of the loss moves along the direction.

        On correlated columns, the direction's own length would overstate that by far.
        """
        cdef double square = dot(self.loss_count, self.rates, self.rates) / max(self.loss_count, 1)
        return sqrt(square + LEAST_SPEED**2 * dot(self.size, self.direction, self.direction))

    cdef void find_kinks(self) noexcept nogil:
        """Find the terms' rates, and the step at which each meets its kink."""
        cdef Py_ssize_t i
        cdef const double* rates = self.rates
        cdef const double* sides = self.sides
        cdef const double* residuals = self.residuals
        cdef double* steps = self.steps
        cdef double step, least = LEAST_PIVOT * l1_norm(self.size, self.direction)
        self.least_rate = least
        self.find_rates()
        for i in range(self.count):
            step = max(-residuals[i] / rates[i], 0.0)
            steps[i] = step if sides[i] * rates[i] < -least else INFINITY
        self.ahead = 0

    cdef void find_kink(self, Py_ssize_t i, double reached) noexcept nogil:
        """The same for one term that has changed, once the edge has ``reached`` some step."""
        self.steps[i] = INFINITY
        if self.sides[i] * self.rates[i] < -self.least_rate:
            self.steps[i] = max(-self.residuals[i] / self.rates[i], reached)

    cdef void empty_heap(self) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.ahead):
            self.steps[self.heap[i].term] = self.heap[i].step
        self.ahead = 0

    cdef bint has_kink_ahead(self) noexcept nogil:
        """An edge passes few kinks, so only the nearest go on the heap, whenever it is empty."""
        cdef Py_ssize_t i
        cdef double* steps = self.steps
        if self.ahead > 0:
            return True
        cdef double horizon = HORIZON * least_of(self.count, steps)
        if horizon == INFINITY:
            return False
        for i in range(self.count):
            if steps[i] <= horizon:
                self.heap[self.ahead] = Kink(steps[i], i)
                self.ahead += 1
                steps[i] = INFINITY
        for i in range(self.ahead // 2 - 1, -1, -1):
            self.sift_down(i, self.heap[i])
        return self.ahead > 0

    cdef void find_rates(self) noexcept nogil:
        """Columns go four at a time, and those of coefficients that stand still are skipped."""
        cdef const double* four[4]
        cdef double factors[4]
        cdef Py_ssize_t j, waiting = 0, rows = self.count - self.size
        memset(self.rates, 0, rows * sizeof(double))
        copy(self.size, self.direction, self.rates + rows)  # The last terms are the coefficients.
        for j in range(self.size):
            four[waiting] = self.columns + j * self.count
            factors[waiting] = self.direction[j]
            waiting += self.direction[j] != 0
            if waiting == 4:
                axpy4(rows, factors, four, self.rates)
                waiting = 0
        for j in range(waiting):
            axpy(rows, factors[j], four[j], self.rates)

    cdef inline Kink pop_kink(self) noexcept nogil:
        cdef Kink nearest = self.heap[0]
        self.ahead -= 1
        self.sift_down(0, self.heap[self.ahead])
        return nearest

    cdef inline void sift_down(self, Py_ssize_t i, Kink kink) noexcept nogil:
        cdef Py_ssize_t child = 2 * i + 1
        self.heap[self.ahead].step = INFINITY  # So that every node has two children.
        while child < self.ahead:
            child += self.heap[child + 1].step < self.heap[child].step
            if kink.step <= self.heap[child].step:
                break
            self.heap[i] = self.heap[child]
            i = child
            child = 2 * i + 1
        self.heap[i] = kink

    cdef inline double slope_of(self, Py_ssize_t term) noexcept nogil:
        if self.sides[term] == 0:
            return 0
        return self.high[term] if self.sides[term] > 0 else self.low[term]

    cdef void set_side(self, Py_ssize_t term, double side) noexcept nogil:
        cdef Py_ssize_t j
        cdef double change = -self.slope_of(term)
        self.sides[term] = side
        change += self.slope_of(term)
        for j in range(self.size):
            self.gradient[j] += change * self.columns[j * self.count + term]

    cdef void move(self, double step) noexcept nogil:
        cdef Py_ssize_t j
        axpy(self.count, step, self.rates, self.residuals)
        for j in range(self.size):
            self.theta[j] += step * self.direction[j]
            self.gradient[j] += step * self.curvature[j] * self.direction[j]

    cdef void enter(self, Py_ssize_t place, Py_ssize_t term) noexcept nogil:
        """Hold a term on its kink. FREE makes the other edges orthogonal to the direction."""
        cdef Py_ssize_t j, k
        cdef double* row = self.direction
        if term == FREE:
            for j in range(self.size):
                row[j] *= self.curvature[j] > 0
            scale_by(self.size, 1 / l1_norm(self.size, row), row)
        else:
            self.set_side(term, 0)
            for j in range(self.size):
                row[j] = self.columns[j * self.count + term]
        if self.basis[place] == FREE:
            place = self.free.best_place(self.edges, row)
        cdef double* edge = self.edge(place)
        memcpy(self.basis_rows + place * self.size, row, self.size * sizeof(double))
        self.basis[place] = term
        self.updates += 1
        scale_by(self.size, 1 / dot(self.size, row, edge), edge)
        for k in range(self.size):
            if k != place:
                self.multiples[k] = dot(self.size, row, self.edge(k))
                axpy(self.size, -self.multiples[k], edge, self.edge(k))
        if self.free.is_current:
            self.free.follow_pivot(place, term == FREE, self.edges, self.multiples, self.curvature)
