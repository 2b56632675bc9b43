# The ratio test: which element reaches the end of its segment first.
#
# Ties are broken by symbolic perturbation, as if every graph were shifted by its own generic
# multiple of an infinitesimal. That problem has no ties, so the loop cannot cycle. Any shift will
# do that keeps the current point on the path, so a new one is drawn after each step without a tie,
# and it never enters the linear algebra.

cdef double TIE = 2e-14  # A slack this small, relative to its scale, is zero.
cdef double STILL = 1e-15  # A rate this small, relative to the size of the direction, is zero.


cdef struct Event:
    Py_ssize_t element  # NOBODY if the edge reaches the end of the path first, or never ends.
    int heading
    double step  # It is infinite if the edge never ends.
    bint is_tied


@cython.final
cdef class RatioTest:
    """The end of the path wins over any event that is within ``end_ties`` ties of it."""

    cdef Storage storage
    cdef Elements elements
    cdef double end_tie
    cdef double* steps
    cdef double limit  # The step up to which events tie with the first.
    cdef Py_ssize_t* near  # The elements that may be first.
    cdef Py_ssize_t* near_headings
    cdef bint has_shifts
    cdef double* low_shift  # The infinitesimal part of each slack.
    cdef double* high_shift
    cdef double t_shift

    def __init__(self, Elements elements, double end_ties):
        self.storage = Storage()
        self.elements = elements
        self.end_tie = max(end_ties, 1.0) * TIE
        self.steps = self.storage.new_doubles(elements.size)
        self.near = self.storage.new_indices(2 * elements.size)
        self.near_headings = self.storage.new_indices(2 * elements.size)
        self.low_shift = self.storage.new_doubles(elements.size)
        self.high_shift = self.storage.new_doubles(elements.size)

    cdef void begin_edge(self, double size) noexcept nogil:
        """Find each element's step to an end, along a direction of this size."""
        find_steps(
            self.elements.size, self.elements.shape, self.elements.point, self.elements.speed,
            self.elements.t, self.elements.dt, STILL * size, self.steps,
        )

    cdef void refuse(self, Py_ssize_t e) noexcept nogil:
        """Pass over an element for the rest of this edge."""
        self.steps[e] = INFINITY

    cdef Event next_event(self, double size, double t_end) noexcept nogil:
        cdef Py_ssize_t e, count = 0
        cdef int heading
        cdef double slack, rate, scale, to_end
        cdef double limit = INFINITY, end_limit = INFINITY
        cdef const double* steps = self.steps
        for e in range(self.elements.size):
            if steps[e] > end_limit or steps[e] == INFINITY:
                continue
            scale = self.elements.shape.scale[e]
            for heading in range(-1, 2, 2):
                slack = self.elements.slack(e, heading)
                rate = self.elements.approach(e, heading)
                if rate > STILL * size * scale and slack < INFINITY and slack <= end_limit * rate:
                    limit = min(limit, (slack + TIE * scale) / rate)
                    end_limit = min(end_limit, (slack + self.end_tie * scale) / rate)
                    self.near[count] = e
                    self.near_headings[count] = heading
                    count += 1
        self.limit = limit
        if self.elements.dt != 0:
            to_end = (t_end - self.elements.t) / self.elements.dt
            if to_end <= end_limit:
                return Event(NOBODY, 0, max(to_end, 0.0), False)
        return self.first_of(self.keep_within(count, limit))

    cdef Py_ssize_t keep_within(self, Py_ssize_t count, double limit) noexcept nogil:
        """Cut the list of near elements down to those whose step is within the limit."""
        cdef Py_ssize_t k, e, kept = 0
        cdef int heading
        for k in range(count):
            e = self.near[k]
            heading = <int> self.near_headings[k]
            if self.elements.slack(e, heading) / self.elements.approach(e, heading) <= limit:
                self.near[kept] = e
                self.near_headings[kept] = heading
                kept += 1
        return kept

    cdef Event first_of(self, Py_ssize_t count) noexcept nogil:
        """The listed element that is first in the perturbed problem."""
        cdef Py_ssize_t k, first = 0
        cdef double shifted, least = INFINITY
        if count == 0:
            return Event(NOBODY, 0, INFINITY, False)
        if count > 1:
            self.draw_shifts()
            for k in range(count):
                shifted = self.shifted_step(self.near[k], <int> self.near_headings[k])
                if shifted < least:
                    first = k
                    least = shifted
        cdef Event event = Event(self.near[first], <int> self.near_headings[first], 0, count > 1)
        cdef double slack = self.elements.slack(event.element, event.heading)
        if slack > TIE * self.elements.shape.scale[event.element]:
            event.step = slack / self.elements.approach(event.element, event.heading)
        return event

    cdef void move_shifts(self, Event event) noexcept nogil:
        """Take the infinitesimal part of the step to an event. Without a tie, none is needed."""
        if event.step > 0 and not event.is_tied:
            self.has_shifts = False
            return
        self.draw_shifts()
        cdef double step = self.shifted_step(event.element, event.heading)
        move_slacks(
            self.elements.size, self.elements.shape, self.elements.speed, self.elements.dt, step,
            self.low_shift, self.high_shift,
        )
        self.t_shift += step * self.elements.dt

    cdef void enter_segment(self, Py_ssize_t e, int heading) noexcept nogil:
        """Set the shifts of an element that has just changed its segment."""
        cdef double widening = self.elements.shape.high_rate[e] - self.elements.shape.low_rate[e]
        self.shifts(-heading)[e] = 0
        self.shifts(heading)[e] = 2 * self.generic_shift(e) + max(widening * self.t_shift, 0.0)

    cdef inline double* shifts(self, int heading) noexcept nogil:
        return self.high_shift if heading > 0 else self.low_shift

    cdef inline double shifted_step(self, Py_ssize_t e, int heading) noexcept nogil:
        return self.shifts(heading)[e] / self.elements.approach(e, heading)

    cdef void draw_shifts(self) noexcept nogil:
        cdef Py_ssize_t e
        if self.has_shifts:
            return
        for e in range(self.elements.size):
            self.low_shift[e] = self.generic_shift(e)
            self.high_shift[e] = self.low_shift[e]
        self.t_shift = 0
        self.has_shifts = True

    cdef inline double generic_shift(self, Py_ssize_t e) noexcept nogil:
        """One to two times the element's scale, by a hash of its number."""
        cdef unsigned long long bits = (self.elements.ids[e] + 1) * 0x9E3779B97F4A7C15ULL
        bits = (bits ^ (bits >> 31)) * 0xBF58476D1CE4E5B9ULL
        return (1 + DBL_EPSILON * <long long> (bits >> 12)) * self.elements.shape.scale[e]
