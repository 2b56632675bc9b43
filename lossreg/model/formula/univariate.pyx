"""Convex functions h of one variable, one for each row, known by values and one-sided slopes.

The conjugate, the proximal point and the place of a kink all come from one search: for the z at
which ``u - stiffness * (z - centre)`` is a subgradient. Subgradients rise with z, so each point is
seen to be below or above that z. Newton's method picks the points, and bisection takes over where
it makes no progress, as at a kink or at the edge of the domain.
"""

cimport cython
from libc.float cimport DBL_EPSILON
from libc.math cimport (
    INFINITY, NAN, copysign, exp, fabs, fmax, fmin, hypot, isfinite, isnan, log, log1p, pow
)

import numpy as np

include "jets.pxi"

cdef enum:
    MOST_LEVELS = 256  # Of the stack on which a formula is evaluated.
    MOST_STEPS = 200

# The conjugate needs points on both sides, and Newton's method alone would stay on one.
cdef double OVERSHOOT = 1.001
# Until there is a point on each side, steps are at least this share of 1 + |z|, a limit that grows
# with each step, and at most that multiple of it.
cdef double SHORTEST_STEP = 1e-16, STEP_GROWTH = 8, LONGEST_STEP = 4
cdef double LAST_STEP = 1e-10  # After a step of this relative size, the next would be rounding.


@cython.final
cdef class Univariate:
    """A formula in postfix order. Each operation has two numbers, for each row or for all.

    Every method takes ``inside``, a point of each row's domain. A vector has an entry for each row.
    """

    def __init__(self, operations, numbers):
        self.operations = operations
        self.numbers = numbers
        if numbers.shape[1:] != (len(operations), 2):
            raise ValueError("Each operation needs two numbers.")
        joins = (operations == ADD) | (operations >= MAXIMUM)
        heights = np.cumsum(operations == AFFINE) - np.cumsum(joins)
        if heights.min() < 1 or heights.max() > MOST_LEVELS or heights[len(heights) - 1] != 1:
            raise ValueError("The operations do not make one formula.")

    def __reduce__(self):
        return Univariate, (np.asarray(self.operations), np.asarray(self.numbers))

    def slopes(self, z, inside):
        """A table of the least subgradients, the greatest ones, and the curvatures."""
        cdef const double[:, ::1] given = self.table(z, inside)
        cdef double[:, ::1] found = np.empty((3, len(z)))
        cdef Py_ssize_t i
        cdef Point point
        with nogil:
            for i in range(given.shape[1]):
                point = self.at(i, given[0, i], given[1, i])
                found[0, i], found[1, i], found[2, i] = point.left, point.right, point.curvature
        return np.asarray(found)

    def proximal(self, z, u, step, inside):
        """The proximal points of ``z + step * u``, and the Moreau envelope's two derivatives."""
        cdef const double[:, ::1] given = self.table(z, u, step, inside)
        cdef double[:, ::1] found = np.empty((3, len(z)))
        cdef Py_ssize_t i
        cdef Jet jet
        with nogil:
            for i in range(given.shape[1]):
                jet = self.envelope(i, given[0, i], given[1, i], given[2, i], given[3, i])
                found[0, i], found[1, i], found[2, i] = jet.value, jet.first, jet.second
        return np.asarray(found)

    def with_slope(self, u, start, inside):
        """A point of each row at which ``u`` is a subgradient. It must have one."""
        cdef const double[:, ::1] given = self.table(u, start, inside)
        cdef double[::1] found = np.empty(len(u))
        cdef Py_ssize_t i
        cdef Bracket bracket
        cdef Point centre
        with nogil:
            for i in range(given.shape[1]):
                bracket = unbounded()
                bracket.resolution = SHORTEST_STEP
                centre = self.at(i, given[1, i], given[2, i])
                self.search(i, &bracket, given[0, i], 0, centre, given[2, i], False)
                found[i] = bracket.last.z
        return np.asarray(found)

    def conjugate(self, u, start, inside, slopes, conjugates):
        """An upper bound on ``h*(u) = sup(u * z - h(z))``, and a point near the maximizer.

        ``slopes`` holds the least and the greatest slope, and ``conjugates`` bounds h* at those.
        """
        cdef const double[:, ::1] given = self.table(u, start, inside, *slopes, *conjugates)
        cdef double[:, ::1] found = np.empty((2, len(u)))
        cdef Py_ssize_t i
        cdef Bracket bracket
        cdef Point centre
        with nogil:
            for i in range(given.shape[1]):
                bracket = between(
                    End(-INFINITY, given[3, i], given[5, i]),
                    End(INFINITY, given[4, i], given[6, i]),
                )
                centre = self.at(i, given[1, i], given[2, i])
                found[0, i] = self.conjugate_at(i, &bracket, given[0, i], centre, given[2, i])
                found[1, i] = bracket.last.z
        return np.asarray(found)

    def table(self, *vectors):
        """The vectors as the rows of a table. All but the first may be numbers."""
        table = np.empty((len(vectors), len(vectors[0])))
        if self.numbers.shape[0] not in (1, table.shape[1]):
            raise ValueError("The formula has numbers for another count of rows.")
        for k, vector in enumerate(vectors):
            table[k] = vector
        return table

    cdef double conjugate_at(
        self, Py_ssize_t row, Bracket* bracket, double u, Point centre, double inside
    ) noexcept nogil:
        """An upper bound on ``h*(u)``. The bracket starts with the two limits of the slope."""
        cdef bint is_in_range = bracket.low.slope <= u <= bracket.high.slope
        self.search(row, bracket, u, 0, centre, inside, True)
        return conjugate_bound(bracket, u) if is_in_range else INFINITY

    cdef Jet envelope(
        self, Py_ssize_t row, double z, double u, double step, double inside
    ) noexcept nogil:
        """As ``proximal``, for one row. The proximal point takes the place of the value."""
        cdef double stiffness = 1 / step
        cdef double resolution = DBL_EPSILON * (fabs(z) + fabs(u) * step)
        cdef Point point = self.root(row, u, stiffness, self.at(row, z, inside), inside, resolution)
        cdef double slope = u - stiffness * (point.z - z)
        if point.curvature < stiffness:  # Then this has less rounding error.
            slope = point.right
        return Jet(point.z, slope, 1 / (1 / point.curvature + step))

    cdef Point root(
        self, Py_ssize_t row, double u, double stiffness, Point centre, double inside,
        double resolution,
    ) noexcept nogil:
        """Where ``u - stiffness * (z - centre.z)`` is a subgradient. A kink's curvature is inf."""
        cdef Bracket bracket = unbounded()
        bracket.resolution = resolution
        self.search(row, &bracket, u, stiffness, centre, inside, False)
        if not bracket.is_smooth:
            bracket.last.curvature = INFINITY
        return bracket.last

    cdef void search(
        self,
        Py_ssize_t row,
        Bracket* bracket,
        double u,
        double stiffness,
        Point centre,
        double inside,
        bint wants_conjugate,
    ) noexcept nogil:
        """Narrow the bracket around the z where the subgradient is as wanted, from ``centre``."""
        cdef double z = centre.z, wanted, size, excess, width, jump, step
        cdef double least_step = SHORTEST_STEP, allowed_step = INFINITY, last_step = INFINITY
        cdef bint is_at_limit = u <= bracket.low.slope or u >= bracket.high.slope
        cdef Point point = centre
        cdef int count
        for count in range(MOST_STEPS):
            if count > 0:
                point = self.at(row, z, inside)
            wanted = u - stiffness * (z - centre.z)
            excess = narrow(bracket, point, wanted)
            if not isfinite(point.value) and isnan(bracket.last.z):
                z = inside
                continue
            size = fabs(wanted) + stiffness * fabs(z)
            if wants_conjugate:
                if excess == 0 or is_at_limit or is_conjugate_tight(bracket, u):
                    return
            elif fabs(excess) <= 4 * DBL_EPSILON * size:
                bracket.is_smooth = point.left == point.right
                return
            width = bracket.high.z - bracket.low.z
            if width <= bracket.resolution + 2 * DBL_EPSILON * fabs(z):
                # It holds a kink if the slope jumps by more than the curvature explains.
                jump = bracket.high.slope - bracket.low.slope
                bracket.is_smooth = jump <= 2 * point.curvature * width < INFINITY
                return
            step = -excess / (point.curvature + stiffness)
            if wants_conjugate:
                step *= OVERSHOOT
            elif count > 0 and is_last_step(point, step, excess / size):
                bracket.last = moved(point, step)
                bracket.is_smooth = True
                return
            if not isfinite(width):
                step = min(max(least_step, fabs(step) / (1 + fabs(z))), LONGEST_STEP)
                z -= copysign(step * (1 + fabs(z)), excess)
                least_step *= STEP_GROWTH
                continue
            if not (bracket.low.z < z + step < bracket.high.z and fabs(step) <= allowed_step):
                step = middle(bracket) - z
            z += step
            # Newton's method must halve its step in every two.
            allowed_step, last_step = last_step / 2, fabs(step)

    cdef Point at(self, Py_ssize_t row, double z, double inside) noexcept nogil:
        cdef bint is_tied = False
        cdef Jet above = self.along(row, z, 1, &is_tied)
        cdef Point point = Point(z, above.value, above.first, above.first, above.second)
        if not isfinite(above.value) or isnan(above.first):
            point.value = INFINITY
            point.left = point.right = copysign(INFINITY, z - inside)
        elif is_tied:
            point.left = -self.along(row, z, -1, &is_tied).first
        if not point.curvature >= 0:
            point.curvature = 0
        return point

    cdef Jet along(self, Py_ssize_t row, double z, double sign, bint* is_tied) noexcept nogil:
        """The jet of ``t -> h(z + sign * t)``. ``is_tied`` is set if z may be on a kink."""
        cdef Jet[MOST_LEVELS] stack
        cdef const double* numbers = &self.numbers[row if self.numbers.shape[0] > 1 else 0, 0, 0]
        cdef Operation operation
        cdef Py_ssize_t k, top = -1
        cdef double a, b
        for k in range(self.operations.shape[0]):
            operation = <Operation>self.operations[k]
            a, b = numbers[2 * k], numbers[2 * k + 1]
            if operation == AFFINE:
                top += 1
                stack[top] = Jet(a * z + b, a * sign, 0)
            elif operation == ADD:
                top -= 1
                stack[top] = add(stack[top], a, stack[top + 1])
            elif operation < MAXIMUM:
                is_tied[0] |= stack[top].value == 0
                stack[top] = unary(operation, stack[top], a, b)
            else:
                top -= 1
                is_tied[0] |= stack[top].value == stack[top + 1].value
                stack[top] = binary(operation, stack[top], stack[top + 1])
        return stack[0]


cdef inline Bracket unbounded() noexcept nogil:
    return between(End(-INFINITY, -INFINITY, INFINITY), End(INFINITY, INFINITY, INFINITY))


cdef inline double narrow(Bracket* bracket, Point point, double wanted) noexcept nogil:
    """Make the point an end. Returns its subgradient that is nearest the wanted one, less that."""
    cdef double slope = min(max(wanted, point.left), point.right)
    if isfinite(point.value):
        bracket.last = point
    if slope <= wanted:
        move_end(&bracket.low, point, slope)
    if slope >= wanted:
        move_end(&bracket.high, point, slope)
    return slope - wanted


cdef inline void move_end(End* end, Point point, double slope) noexcept nogil:
    end.z = point.z
    if isfinite(slope):
        end.slope = slope
        end.conjugate = slope * point.z - point.value


cdef inline bint is_last_step(Point point, double step, double relative_excess) noexcept nogil:
    """A short step alone proves nothing, since a huge curvature shortens every step."""
    cdef bint is_short = 0 < fabs(step) < LAST_STEP * fabs(point.z)
    return is_short and fabs(relative_excess) < LAST_STEP and point.left == point.right


cdef inline Point moved(Point point, double step) noexcept nogil:
    """To first order."""
    cdef double slope = point.right + point.curvature * step
    return Point(point.z + step, point.value + point.right * step, slope, slope, point.curvature)


cdef inline double middle(Bracket* bracket) noexcept nogil:
    """Zero goes first, since most kinks are there, and must be met exactly."""
    if bracket.low.z < 0 < bracket.high.z:
        return 0
    return (bracket.low.z + bracket.high.z) / 2


cdef inline double conjugate_bound(Bracket* bracket, double u) noexcept nogil:
    """It holds whether or not the search has converged.

    The conjugate is convex, so it is below the chord between the ends. Its slope is the maximizer,
    which the ends bracket.
    """
    cdef End low = bracket.low, high = bracket.high
    cdef double rise = u - low.slope, fall = high.slope - u
    cdef double chord = (high.conjugate * rise + low.conjugate * fall) / (rise + fall)
    cdef double from_low = low.conjugate + times(rise, high.z)
    cdef double from_high = high.conjugate - times(fall, low.z)
    return fmin(fmin(chord, fmin(from_low, from_high)), INFINITY)


cdef inline bint is_conjugate_tight(Bracket* bracket, double u) noexcept nogil:
    cdef double product = u * bracket.last.z, value = bracket.last.value
    cdef double rounding = 8 * DBL_EPSILON * (fabs(product) + fabs(value))
    return conjugate_bound(bracket, u) - (product - value) <= rounding
