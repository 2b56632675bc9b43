# The vertices of a stretch, and their KKT check with outputs that are computed afresh.

cdef double SNAP = 1e-13  # A coefficient this near a break, relative to the largest, is set to it.
cdef double POSITION = 1e-11  # How far a z may be off the graph of its subdifferential.
cdef double SHARE = 1e-9  # The same for a u, as a share of itself, ...
cdef double FREE = 1e-12, PINNED = 2e-14  # ... or of its terms. Error builds up while it is free.
# The rounding in an output, relative to the inputs that make it. The certificate allows the same.
cdef double FIT_ROUNDING = 32 * DBL_EPSILON, PRODUCT_ROUNDING = 8 * DBL_EPSILON
cdef double ANY_POSITION = 1e100  # For LAR and stagewise, which do not keep z on the graph.
cdef Py_ssize_t COMPARED = 128  # Segments are compared so many at a time, since few change.
cdef double COLLINEAR = 1e-12, COLLINEAR_FLOOR = 1e-14


cdef struct Vertex:
    double t
    Pair point
    double z_size, u_size, largest_u_size  # The totals of the coefficients, and of the multipliers.
    Tolerances for_coefs, for_rows


@cython.final
cdef class Log:
    """Vertices, each with the edge that led to it. A walk can start from any of them."""

    cdef Elements elements
    cdef readonly Py_ssize_t count
    cdef Py_ssize_t capacity
    cdef readonly object t, inputs, segments, drivers
    cdef Storage storage
    cdef double* t_values
    cdef double* input_values
    cdef short* segment_values
    cdef Driver* driver_values

    def __init__(self, Elements elements, Py_ssize_t capacity):
        require(capacity >= 2, "room for an edge")
        self.elements = elements
        self.capacity = capacity
        self.t = np.empty(capacity)
        self.inputs = np.empty((capacity, elements.size))
        self.segments = np.empty((capacity, elements.size), np.int16)
        self.drivers = np.empty((capacity, 3), np.intp)
        self.storage = Storage()
        self.t_values = <double*> self.storage.keep(self.t)
        self.input_values = <double*> self.storage.keep(self.inputs)
        self.segment_values = <short*> self.storage.keep(self.segments)
        self.driver_values = <Driver*> self.storage.keep(self.drivers)
        self.add_edge(elements.driver)
        self.t_values[0] = elements.t
        memcpy(self.input_values, elements.point.input, elements.size * sizeof(double))

    cdef void add_edge(self, Driver driver) noexcept nogil:
        """Begin a vertex, with the segments on which the elements have reached it."""
        cdef Py_ssize_t size = self.elements.size
        memcpy(self.segment_values + self.count * size, self.elements.segment, size * sizeof(short))
        self.driver_values[self.count] = driver
        self.count += 1

    cdef void set_point(self) noexcept nogil:
        """Give the last vertex the elements' point, with exact zeros and bounds."""
        cdef Py_ssize_t e, size = self.elements.size
        cdef double* inputs = self.input_values + (self.count - 1) * size
        cdef double near, largest = 0, t = self.elements.t
        self.t_values[self.count - 1] = t
        memcpy(inputs, self.elements.point.input, size * sizeof(double))
        for e in range(self.elements.coefs):
            largest = max(largest, fabs(inputs[e]))
        for e in range(self.elements.coefs):
            if is_pinned(self.elements.segment[e]):
                inputs[e] = self.elements.shape.constant[e] + self.elements.shape.rate[e] * t
            else:
                near = SNAP * min(largest, self.elements.z_scale[e] * max(largest, 1.0))
                inputs[e] = self.snapped(e, inputs[e], near)

    cdef inline double snapped(self, Py_ssize_t e, double z, double near) noexcept nogil:
        if fabs(z) <= near:
            z = 0
        if self.elements.rule == NEVER_LEAVE:
            return z
        cdef double low = self.z_end(e, -1), high = self.z_end(e, 1)
        if z - low <= near:
            z = low
        return high if high - z <= near else z

    cdef inline double z_end(self, Py_ssize_t e, int heading) noexcept nogil:
        cdef Affine end = self.elements.end(e, heading)
        if self.elements.shape.bounds_output[e]:
            end = self.elements.graphs.free_end(
                self.elements.ids[e], self.elements.segment[e] // 2, heading, False
            )
        return end.constant + end.rate * self.elements.t

    def audit(self, const double[:, ::1] outputs, double tol, bint is_start_proven):
        """For each vertex, about the most that its errors can add to the objective.

        That is infinite if the edge that leads to it has an element off its segment at either end.
        Inputs and outputs are linear along an edge, so this covers every point in between. It is
        zero if it is evidently within ``tol`` of the objective. This moves the elements.
        """
        require(outputs.shape[0] <= self.count, "outputs for logged vertices only")
        require(outputs.shape[1] == self.elements.size, "an output for each element")
        cdef Py_ssize_t k, count = outputs.shape[0]
        excess = np.zeros(count)
        cdef double* found = <double*> self.storage.keep(excess)
        # The multipliers of an exact fit are rounding error, and have no digits of their own.
        cdef double least_u_size = DBL_EPSILON * self.elements.u_scale[0]
        cdef Vertex end, start = self.vertex(0, &outputs[0, 0], least_u_size)
        cdef bint starts_well
        with nogil:
            for k in range(1, count):
                starts_well = self.place_on_edge(k, start)
                if k == 1:
                    starts_well = is_start_proven or self.excess_at(start, tol) < INFINITY
                end = self.vertex(k, &outputs[k, 0], start.largest_u_size)
                found[k] = self.excess_at(end, tol) if starts_well else INFINITY
                start = end
        return excess

    cdef Vertex vertex(self, Py_ssize_t k, const double* outputs, double u_size) noexcept nogil:
        """Rounding error in u is relative to the largest multipliers so far, of size ``u_size``."""
        cdef Vertex vertex
        vertex.t = self.t_values[k]
        vertex.point = Pair(self.input_values + k * self.elements.size, <double*> outputs)
        vertex.z_size = l1_norm(self.elements.coefs, vertex.point.input)
        vertex.u_size = self.elements.multiplier_size(vertex.point.input)
        vertex.largest_u_size = max(u_size, vertex.u_size)
        cdef double share = vertex.largest_u_size / self.elements.u_scale[0]
        cdef double position = max(POSITION, FIT_ROUNDING * vertex.z_size)
        if self.elements.rule != MINIMIZE:
            position = ANY_POSITION
        vertex.for_coefs = Tolerances(position, SHARE, FREE * share, PINNED * share)
        cdef double of_scale = FREE * share
        if vertex.t == 0:  # Dual bounds have closed, on the rounding error of an exact fit.
            of_scale = max(of_scale, FIT_ROUNDING)
        vertex.for_rows = Tolerances(position, SHARE, of_scale, of_scale)
        return vertex

    cdef bint place_on_edge(self, Py_ssize_t k, Vertex start) noexcept nogil:
        """Move the elements to an edge's segments, and return whether its start is on those."""
        cdef Py_ssize_t e, last, first = 0, size = self.elements.size
        cdef const short* segments = self.segment_values + k * size
        cdef const short* current = self.elements.segment
        cdef bint holds = True
        while first < size:
            last = min(first + COMPARED, size)
            if memcmp(segments + first, current + first, (last - first) * sizeof(short)):
                for e in range(first, last):
                    if segments[e] != current[e]:
                        self.elements.place(e, segments[e])
                        holds &= self.error_at(start, e, e + 1) < INFINITY
            first = last
        return holds

    cdef inline double error_at(
        self, Vertex vertex, Py_ssize_t first, Py_ssize_t last
    ) noexcept nogil:
        cdef bint are_coefs = first < self.elements.coefs
        return worst_error(
            first, last, are_coefs, self.elements.shape, vertex.point, self.elements.u_scale,
            vertex.t, vertex.for_coefs if are_coefs else vertex.for_rows,
        )

    cdef double excess_at(self, Vertex vertex, double tol) noexcept nogil:
        """To first order, the duality gap is each error in an output times its element's input."""
        cdef Py_ssize_t e, coefs = self.elements.coefs
        cdef double u_error = self.error_at(vertex, 0, coefs)
        cdef double z_error = self.error_at(vertex, coefs, self.elements.size)
        if not u_error + z_error < INFINITY:
            return INFINITY
        if self.elements.rule != MINIMIZE:
            return 0
        if self.elements.size > coefs:
            u_error -= PRODUCT_ROUNDING * vertex.u_size
            z_error -= min(FIT_ROUNDING * (1 + vertex.z_size), POSITION)
        cdef double excess = max(u_error, 0.0) * vertex.z_size + max(z_error, 0.0) * vertex.u_size
        if excess == 0:
            return 0
        cdef double penalty = 0  # At most twice the penalty on the free coefficients.
        for e in range(coefs):
            if not is_pinned(self.elements.segment[e]):
                penalty += fabs(vertex.point.input[e] * vertex.point.output[e])
        return excess if excess > tol * penalty / 2 else 0


def find_corners(const double[::1] t, const double[:, ::1] values):
    """Mark the vertices at which a polygonal line turns, and its first and last."""
    cdef Py_ssize_t k, last = 0, count = t.shape[0], width = values.shape[1]
    require(0 < count == values.shape[0], "a value of t for each vertex")
    corners = np.zeros(count, np.bool_)
    cdef unsigned char[::1] marks = corners.view(np.uint8)
    marks[0] = True
    marks[count - 1] = True
    if width == 0:
        return corners
    with nogil:
        for k in range(1, count - 1):
            if is_corner(
                width, &values[last, 0], &values[k, 0], &values[k + 1, 0], t[last], t[k], t[k + 1]
            ):
                marks[k] = True
                last = k
    return corners


cdef bint is_corner(
    Py_ssize_t width, const double* start, const double* middle, const double* end,
    double t_start, double t, double t_end,
) noexcept nogil:
    """The share of the way is read from the entry that moves most, if t agrees with that."""
    cdef Py_ssize_t j, lead = 0
    cdef double by_t, error, share = 0, largest = 0, longest = 0
    for j in range(width):
        largest = max(largest, fabs(middle[j]))
        if fabs(end[j] - start[j]) > longest:
            longest = fabs(end[j] - start[j])
            lead = j
    if longest > 0:
        share = min(max((middle[lead] - start[lead]) / (end[lead] - start[lead]), 0.0), 1.0)
    if t_end != t_start:
        by_t = (t - t_start) / (t_end - t_start)
        if fabs((share - by_t) * (t_end - t_start)) > COLLINEAR * t:
            share = by_t
    for j in range(width):
        error = fabs(start[j] + share * (end[j] - start[j]) - middle[j])
        if error > COLLINEAR * fabs(middle[j]) + COLLINEAR_FLOOR * largest:
            return True
    return False
