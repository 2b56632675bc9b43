# The elements of the working set, and their point on the path.
#
# An element is a coefficient or a row. The KKT conditions say that its (z, u) is on its graph.
# A coefficient's input is its z, and its output is its u = -X' (the rows' inputs). A row's input
# is its u, and its output is its z = X (the coefficients' inputs).

cpdef enum:  # The rules of an objective, of least angle regression and of forward stagewise.
    MINIMIZE, NEVER_LEAVE, RATCHET

cpdef enum:  # In place of an element.
    NOBODY = -1

cdef double STEEP = 4  # A segment with more curvature, relative to the scale, is measured in u.
cdef double DRIFT = 1e-14  # A subgradient this far off its line, relatively, is put back.


cdef struct Line:  # on_input * input + on_output * output = constant + rate * t
    double on_input, on_output, constant, rate


cdef struct Driver:  # The element whose change of segment began the current edge.
    Py_ssize_t element, heading, former_segment


@cython.final
cdef class Elements:
    """The elements ``ids``, of which the first are coefficients, each on one of its segments.

    ``z_scale`` holds the usual size of each coefficient. That of a row's z is 1.
    """

    cdef Storage storage
    cdef Graphs graphs
    cdef int rule
    cdef Py_ssize_t size, coefs
    cdef const Py_ssize_t* ids
    cdef const double* z_scale
    cdef const double* u_scale
    cdef short* segment
    cdef Segments shape
    cdef readonly object ends  # The rows low, low_rate, high and high_rate of ``shape``.
    cdef Pair point
    cdef double t
    cdef Driver driver
    cdef Pair speed  # The rates of the point along the current edge.
    cdef double dt  # The rate of t, which is zero along a jump.

    def __init__(self, graphs, int rule, ids, segments, z_scale, u_scale):
        cdef Py_ssize_t e, size = len(ids)
        cdef Storage storage = Storage()
        self.storage = storage
        self.graphs = Graphs(graphs)
        self.rule = rule
        self.size = size
        self.coefs = len(z_scale)
        require(0 < self.coefs <= size, "a coefficient, and an element for each")
        self.ids = <Py_ssize_t*> storage.given(ids, np.intp, (size,))
        self.z_scale = <double*> storage.given(z_scale, np.float64, (self.coefs,))
        self.u_scale = <double*> storage.given(u_scale, np.float64, (size,))
        self.segment = <short*> storage.given(segments.copy(), np.int16, (size,))
        self.ends = np.empty((4, size))
        self.shape.low = <double*> storage.keep(self.ends)
        self.shape.low_rate = self.shape.low + size
        self.shape.high = self.shape.low + 2 * size
        self.shape.high_rate = self.shape.low + 3 * size
        self.shape.on_input = storage.new_doubles(size)
        self.shape.on_output = storage.new_doubles(size)
        self.shape.constant = storage.new_doubles(size)
        self.shape.rate = storage.new_doubles(size)
        self.shape.bounds_output = storage.new_doubles(size)
        self.shape.scale = storage.new_doubles(size)
        self.point = new_pair(storage, size)
        self.speed = new_pair(storage, size)
        self.driver = Driver(NOBODY, 0, 0)
        for e in range(size):
            require(0 <= self.ids[e] < self.graphs.table.shape[2], "a graph for each element")
            require(self.has_segment(self.segment[e]), "segments that are on their graphs")
            self.place(e, self.segment[e])

    def set_point(self, const double[::1] inputs, const double[::1] outputs):
        require(inputs.shape[0] == outputs.shape[0] == self.size, "two values for each element")
        memcpy(self.point.input, &inputs[0], self.size * sizeof(double))
        memcpy(self.point.output, &outputs[0], self.size * sizeof(double))

    def set_edge(self, double t, Py_ssize_t driver, Py_ssize_t heading, Py_ssize_t former_segment):
        require(NOBODY <= driver < self.size, "a driver in the working set")
        require(self.has_segment(former_segment), "segments that are on their graphs")
        self.t = t
        self.driver = Driver(driver, heading, former_segment)

    def values(self):
        """What the ends of each segment bound."""
        cdef Py_ssize_t e
        values = np.empty(self.size)
        cdef double* entries = <double*> self.storage.keep(values)
        for e in range(self.size):
            entries[e] = self.bounded(self.point, e)
        return values

    cdef inline bint has_segment(self, Py_ssize_t segment) noexcept nogil:
        return 0 <= segment < 2 * self.graphs.pieces - 1

    cdef inline double input_scale(self, Py_ssize_t e) noexcept nogil:
        return self.z_scale[e] if e < self.coefs else self.u_scale[e]

    cdef inline double output_scale(self, Py_ssize_t e) noexcept nogil:
        return self.u_scale[e] if e < self.coefs else 1.0

    cdef Line line_of(self, Py_ssize_t e, Py_ssize_t segment) noexcept nogil:
        cdef Py_ssize_t g = self.ids[e], k = segment // 2
        cdef double on_z, on_u, constant, rate
        if is_pinned(segment):
            on_z = 1
            on_u = 0
            constant = self.graphs.table[BREAK, k, g]
            rate = self.graphs.table[BREAK_RATE, k, g]
        else:
            on_z = -self.graphs.table[CURVATURE, k, g]
            on_u = 1
            constant = self.graphs.table[SLOPE, k, g]
            rate = self.graphs.table[SLOPE_RATE, k, g]
        if e < self.coefs:
            return Line(on_z, on_u, constant, rate)
        return Line(on_u, on_z, constant, rate)

    cdef inline Line line(self, Py_ssize_t e) noexcept nogil:
        cdef Segments* shape = &self.shape
        return Line(shape.on_input[e], shape.on_output[e], shape.constant[e], shape.rate[e])

    cdef inline Affine end(self, Py_ssize_t e, int heading) noexcept nogil:
        if heading > 0:
            return Affine(self.shape.high[e], self.shape.high_rate[e])
        return Affine(self.shape.low[e], self.shape.low_rate[e])

    cdef inline double bounded(self, Pair values, Py_ssize_t e) noexcept nogil:
        """The input or the output, whichever the ends of the segment bound."""
        return values.output[e] if self.shape.bounds_output[e] else values.input[e]

    cdef inline double slack(self, Py_ssize_t e, int heading) noexcept nogil:
        """The distance to an end of the segment."""
        cdef Affine end = self.end(e, heading)
        return max(heading * (end.constant + end.rate * self.t - self.bounded(self.point, e)), 0.0)

    cdef inline double approach(self, Py_ssize_t e, int heading) noexcept nogil:
        """The rate at which that distance shrinks."""
        return heading * (self.bounded(self.speed, e) - self.end(e, heading).rate * self.dt)

    cdef void place(self, Py_ssize_t e, Py_ssize_t segment) noexcept nogil:
        """Put an element on a segment. A steep one is measured in u, which is more precise."""
        cdef Py_ssize_t g = self.ids[e], k = segment // 2
        cdef bint along_u = self.graphs.table[CURVATURE, k, g] > STEEP * self.u_scale[e]
        cdef Affine low, high
        if is_pinned(segment):
            along_u = True
            low = self.graphs.corner(g, k, k)
            high = self.graphs.corner(g, k, k + 1)
        elif self.rule == NEVER_LEAVE:
            low = Affine(-INFINITY, 0)
            high = Affine(INFINITY, 0)
        else:
            low = self.graphs.free_end(g, k, -1, along_u)
            high = self.graphs.free_end(g, k, 1, along_u)
        cdef Line line = self.line_of(e, segment)
        cdef bint bounds_output = along_u == (e < self.coefs)
        self.segment[e] = <short> segment
        self.shape.on_input[e] = line.on_input
        self.shape.on_output[e] = line.on_output
        self.shape.constant[e] = line.constant
        self.shape.rate[e] = line.rate
        self.shape.low[e] = low.constant
        self.shape.low_rate[e] = low.rate
        self.shape.high[e] = high.constant
        self.shape.high_rate[e] = high.rate
        self.shape.bounds_output[e] = bounds_output
        self.shape.scale[e] = self.output_scale(e) if bounds_output else self.input_scale(e)

    cdef void move(self, double step) noexcept nogil:
        axpy(self.size, step, self.speed.input, self.point.input)
        axpy(self.size, step, self.speed.output, self.point.output)
        self.t += step * self.dt

    cdef void put_at_corner(
        self, Py_ssize_t e, int heading, Py_ssize_t former_segment
    ) noexcept nogil:
        """Put an element exactly where its segment meets the one that it has just left."""
        cdef Line line = self.line(e), former = self.line_of(e, former_segment)
        cdef Affine known = self.end(e, -heading)
        cdef bint knows_output = self.shape.bounds_output[e] != 0
        if is_pinned(former_segment):
            known = Affine(former.constant, former.rate)
            knows_output = e >= self.coefs
        cdef double value = known.constant + known.rate * self.t
        cdef double total = line.constant + line.rate * self.t
        if knows_output:
            self.point.output[e] = value
            self.point.input[e] = (total - line.on_output * value) / line.on_input
        else:
            self.point.input[e] = value
            self.point.output[e] = (total - line.on_input * value) / line.on_output

    cdef void ratchet(self) noexcept nogil:
        """Stagewise: a coefficient's kink moves with it, so that it can stop but not turn back."""
        cdef Py_ssize_t e
        for e in range(self.coefs):
            if not is_pinned(self.segment[e]) and self.shape.rate[e] != 0:
                self.graphs.table[BREAK, 1, self.ids[e]] = self.point.input[e]
                self.place(e, self.segment[e])

    cdef double multiplier_size(self, const double* inputs) noexcept nogil:
        """The size of the terms that add up to a coefficient's output."""
        if self.size == self.coefs:
            return self.u_scale[0]
        return l1_norm(self.size - self.coefs, inputs + self.coefs)

    cdef bint has_drifted(self) noexcept nogil:
        """Whether rounding has taken the subgradient of a free coefficient off its line."""
        cdef Py_ssize_t e
        cdef double allowed = DRIFT * self.multiplier_size(self.point.input)
        for e in range(self.coefs):
            if not is_pinned(self.segment[e]):
                if fabs(off_line(self.line(e), self.point, e, self.t)) > allowed:
                    return True
        return False


cdef inline double turn_from(Line line, Pair speed, Py_ssize_t e, double dt) noexcept nogil:
    """The rate at which an element moves off a line."""
    return line.on_input * speed.input[e] + line.on_output * speed.output[e] - line.rate * dt


cdef inline double off_line(Line line, Pair point, Py_ssize_t e, double t) noexcept nogil:
    return turn_from(line, point, e, t) - line.constant
