# Fusion and order constraints along chains of entries, by dynamic programming.
#
# The least cost of the first entries of a chain is a convex function of the last of them. Its
# derivative is piecewise linear. The link to the next entry cuts that derivative off at the link's
# two slopes, and between the two points where it does so, the entries are tied. Each entry adds a
# few knots to the derivative, and each knot is removed once, so the work is linear.

cdef struct Linear:
    # The function curvature * z + slope.
    double curvature
    double slope


cdef struct Knot:
    double place
    Linear change  # Of the derivative, from below the place to above it.


cdef struct Derivative:
    Knot* first
    Knot* end  # Just past the last knot.
    Linear below  # Below all the knots.
    Linear above
    double lower, upper  # The domain.


@cython.final
cdef class Chain(Operator):
    """It adds a function of each difference of neighbours in ``z = scale * x[order]``.

    The function of ``z[k + 1] - z[k]`` has the slope ``-links[:, k, 0]`` below zero and
    ``links[:, k, 1]`` above it, in the three parts of g. An infinite slope forbids that side, and a
    chain ends where both are zero.
    """

    cdef const Py_ssize_t* order
    cdef const double* scale
    cdef double* inverse_scale
    cdef const double* links
    cdef double* slopes  # The two of each link, at the present lam.
    cdef Knot* knots  # The knots of a chain start in the middle of this room.
    cdef double* lowest  # Where the entry is tied to the next, that is between these.
    cdef double* highest
    cdef double* z

    def __init__(self, tables, lower, upper, order, scale, links):
        Operator.__init__(self, tables, lower, upper)
        size = self.size
        self.order = self.keep_indices(order, size, size)
        self.scale = self.keep_doubles(scale, size)
        self.inverse_scale = self.keep_doubles(1 / scale, size)
        self.links = self.keep_doubles(links, 6 * size)
        if links[:, size - 1].any():
            raise ValueError("The last entry has no neighbour to be linked to.")
        self.slopes = self.new_doubles(2 * size)
        self.knots = <Knot*> self.new_zeros(size * (self.length + 1) + 2, sizeof(Knot))
        self.lowest = self.new_doubles(size)
        self.highest = self.new_doubles(size)
        self.z = self.new_doubles(size)

    cdef void set_lam(self, double lam) noexcept nogil:
        cdef Py_ssize_t k, count = 2 * self.size
        cdef const double* links = self.links
        Operator.set_lam(self, lam)
        for k in range(count):
            self.slopes[k] = of_parts(self, links[k], links[count + k], links[2 * count + k])

    cdef void apply(self, const double* pull, double* x) noexcept nogil:
        cdef Py_ssize_t j, k
        cdef Derivative derivative = self.zero_derivative()
        cdef double z = 0
        for k in range(self.size):
            self.add_function(&derivative, k, pull[self.order[k]])
            self.lowest[k] = cut_below(&derivative, -self.slopes[2 * k])
            if self.is_linked(k):
                self.highest[k] = cut_above(&derivative, self.slopes[2 * k + 1], self.lowest[k])
                if self.slopes[2 * k] < INFINITY:
                    derivative.lower = -INFINITY
                if self.slopes[2 * k + 1] < INFINITY:
                    derivative.upper = INFINITY
            else:
                self.highest[k] = self.lowest[k]
                derivative = self.zero_derivative()
        for k in range(self.size - 1, -1, -1):
            j = self.order[k]
            z = self.z[k] = min(max(z, self.lowest[k]), self.highest[k])
            x[j] = min(max(z * self.inverse_scale[k], self.lower[j]), self.upper[j])

    cdef void differentiate(self, const double* x) noexcept nogil:
        """A run of tied entries moves as one, unless one of them is on a kink or at a bound."""
        cdef Py_ssize_t j, k
        cdef const Piece* piece
        cdef double inverse, curvature = 0
        clear_factor(self)
        for k in range(self.size):
            j = self.order[k]
            inverse = self.inverse_scale[k]
            piece = piece_at(self, j, x[j])
            curvature += (piece.curvature + self.stiffness[j]) * inverse * inverse
            if self.is_held(k, piece):
                curvature = INFINITY
            add_entry(self, j, inverse)
            if not (self.is_linked(k) and self.z[k] == self.z[k + 1]):
                close_column(self, 1 / curvature)
                curvature = 0

    cdef void find_limits(self, const double* x) noexcept nogil:
        """Neighbouring runs keep their order."""
        cdef Py_ssize_t k
        cdef double side
        Operator.find_limits(self, x)
        for k in range(self.size - 1):
            if self.is_linked(k) and self.z[k] != self.z[k + 1]:
                side = copysign(1.0, self.z[k + 1] - self.z[k])
                add_limit(
                    self, self.order[k], side * self.scale[k],
                    self.order[k + 1], -side * self.scale[k + 1], 0.0,
                )

    cdef inline bint is_linked(self, Py_ssize_t k) noexcept nogil:
        return self.slopes[2 * k] > 0 or self.slopes[2 * k + 1] > 0

    cdef inline bint is_held(self, Py_ssize_t k, const Piece* piece) noexcept nogil:
        cdef Py_ssize_t j = self.order[k]
        cdef double z = self.z[k], scale = self.scale[k]
        if z <= scale * self.lower[j] or z >= scale * self.upper[j]:
            return True
        return z == scale * piece.end and piece[1].slope != piece.slope

    cdef inline Derivative zero_derivative(self) noexcept nogil:
        cdef Derivative derivative
        derivative.first = derivative.end = self.knots + self.size
        derivative.below = derivative.above = Linear(0, 0)
        derivative.lower = -INFINITY
        derivative.upper = INFINITY
        return derivative

    cdef inline void add_function(
        self, Derivative* derivative, Py_ssize_t k, double pull
    ) noexcept nogil:
        """That of entry k alone, in terms of z."""
        cdef Py_ssize_t j = self.order[k]
        cdef const Piece* piece = self.pieces + j * self.length
        cdef double scale = self.scale[k], inverse = self.inverse_scale[k]
        cdef double square = inverse * inverse
        cdef Linear change
        derivative.below.curvature += (piece.curvature + self.stiffness[j]) * square
        derivative.below.slope += (piece.slope - pull) * inverse
        for _ in range(self.length - 1):
            change.curvature = (piece[1].curvature - piece.curvature) * square
            change.slope = (piece[1].slope - piece.slope) * inverse
            if change.curvature != 0 or change.slope != 0:
                insert_knot(derivative, scale * piece.end, change)
            piece += 1
        derivative.above.curvature += (piece.curvature + self.stiffness[j]) * square
        derivative.above.slope += (piece.slope - pull) * inverse
        derivative.lower = max(derivative.lower, scale * self.lower[j])
        derivative.upper = min(derivative.upper, scale * self.upper[j])


cdef inline void insert_knot(Derivative* derivative, double place, Linear change) noexcept nogil:
    cdef Knot* low = derivative.first
    cdef Knot* high = derivative.end
    cdef Knot* middle
    while low < high:
        middle = low + (high - low) // 2
        if middle.place < place:
            low = middle + 1
        else:
            high = middle
    if low < derivative.end and low.place == place:
        low.change.curvature += change.curvature
        low.change.slope += change.slope
    else:
        memmove(low + 1, low, (derivative.end - low) * sizeof(Knot))
        derivative.end += 1
        low.place = place
        low.change = change


cdef inline double cut_below(Derivative* derivative, double slope) noexcept nogil:
    """Raise the derivative to at least ``slope``, and return the point where it reaches that."""
    cdef Linear line = derivative.below
    cdef double place = derivative.lower
    cdef Knot* knot = derivative.first
    if slope == -INFINITY:
        return -INFINITY
    while knot < derivative.end and knot.place < derivative.upper:
        if knot.place > place and line.curvature * knot.place + line.slope >= slope:
            break
        place = max(place, knot.place)
        line.curvature += knot.change.curvature
        line.slope += knot.change.slope
        knot += 1
    place = min(max(place, (slope - line.slope) / line.curvature), derivative.upper)
    derivative.first = knot - 1
    derivative.first.place = place
    derivative.first.change = Linear(line.curvature, line.slope - slope)
    derivative.below = Linear(0, slope)
    return place


cdef inline double cut_above(Derivative* derivative, double slope, double least) noexcept nogil:
    """Lower it to at most ``slope``. The point is not below ``least``, where the last cut was."""
    cdef Linear line = derivative.above
    cdef double place = derivative.upper
    cdef Knot* knot = derivative.end - 1
    if slope == INFINITY:
        return INFINITY
    least = max(least, derivative.lower)
    while knot >= derivative.first and knot.place > least:
        if knot.place < place and line.curvature * knot.place + line.slope <= slope:
            break
        place = min(place, knot.place)
        line.curvature -= knot.change.curvature
        line.slope -= knot.change.slope
        knot -= 1
    place = max(min(place, (slope - line.slope) / line.curvature), least)
    knot[1].place = place
    knot[1].change = Linear(-line.curvature, slope - line.slope)
    derivative.end = knot + 2
    derivative.above = Linear(0, slope)
    return place
