"""The event loop of the homotopy: direction, next event, update of the factor, move.

The KKT conditions say that each row and each coefficient is on the graph of its subdifferential.
While each stays on one segment of its graph, they are linear equations, whose solutions are an edge
of the path. An event is an element reaching the end of its segment.
"""

include "plumbing.pxi"
include "graphs.pxi"
include "elements.pxi"
include "ratio_test.pxi"
include "coupling.pxi"
include "system.pxi"
include "least_squares.pxi"
include "elimination.pxi"
include "bordered.pxi"
include "log.pxi"
include "chords.pxi"
include "cycles.pxi"

cpdef enum:  # How a walk ends.
    PAUSED  # Its log is full, or its scales are out of date. The factorization is still good.
    BROKE_DOWN  # Rounding has spoilt the factorization, or the loop cycles.
    ENDED  # It has reached the last value of t.
    RAY  # Nothing ends the current edge.
    BLOCKED  # The same, and the edge is a jump.

cdef double PROGRESS = 1e-13  # A smaller relative change in t is none.
cdef double IDLE_PER_ELEMENT = 200  # With more events at one t, the loop is taken to be cycling.
cdef double STEEP_FALL = 1e-4  # A step to less than this share of t would cancel too many digits.
cdef double EVENT_OVERHEAD = 1e4  # In floating-point operations.


@cython.final
cdef class Walk:
    """Follows the path for ``length`` edges, or until t reaches ``t_end`` or ``t_pause``.

    If it ``is_careful``, it refines every vertex. Otherwise it refines the first if that has
    drifted, and the end of the path.
    """

    cdef System system
    cdef Elements elements
    cdef RatioTest ratio_test
    cdef readonly Log log
    cdef double t_end, t_pause
    cdef bint is_careful, needs_refinement
    cdef bint has_fallen  # Whether it has taken part of the current edge already.
    cdef Cycle cycle  # Since t last moved.
    cdef readonly Py_ssize_t events
    cdef readonly double idle  # The events since t last moved, in this walk and in earlier ones.

    def __init__(
        self, System system not None, Py_ssize_t length, double t_end, double t_pause,
        double end_ties, double idle, bint is_careful,
    ):
        self.system = system
        self.elements = system.elements
        self.ratio_test = RatioTest(self.elements, end_ties)
        self.log = Log(self.elements, length + 1)
        self.t_end = t_end
        self.t_pause = t_pause
        self.idle = idle
        self.is_careful = is_careful
        self.needs_refinement = is_careful or self.elements.has_drifted()

    def run(self):
        """Returns how it ended. The last vertex of the log is the point that it reached."""
        cdef int outcome
        with nogil:
            outcome = self.follow()
        return outcome

    cdef int follow(self) except -1 nogil:
        cdef Driver driver
        cdef Event event
        cdef Py_ssize_t segment
        while True:
            spend(self.system.deadline, self.elements.size * self.elements.coefs + EVENT_OVERHEAD)
            driver = self.elements.driver
            if not self.find_direction():
                return self.stop(BROKE_DOWN)
            while True:
                event = self.next_event()
                if self.ends_walk(event):
                    return self.finish(event)
                segment = self.next_segment(event)
                if self.system.pivot(event, segment):
                    break
                self.ratio_test.refuse(event.element)
            if event.step > 0:
                self.move(event)
                self.log.add_edge(driver)
            self.turn(event, segment)
            if event.step > 0:
                self.log.set_point()

    cdef int find_direction(self) except -1 nogil:
        """Returns whether there is one that does not lead away from the end."""
        if self.idle > IDLE_PER_ELEMENT * (self.elements.size + 10):
            return False
        if not self.system.find_direction():
            return False
        if self.elements.dt * self.system.heading < 0:
            return False
        self.ratio_test.begin_edge(self.system.direction_size)
        self.has_fallen = False
        return True

    cdef Event next_event(self) noexcept nogil:
        """If t falls almost to zero, it falls in stages, so that tiny knots keep their digits."""
        cdef double stage, size = self.system.direction_size
        cdef Event event
        while True:
            event = self.ratio_test.next_event(size, self.t_end)
            stage = STEEP_FALL * self.elements.t
            if not (
                self.t_end < stage
                and fabs(self.elements.t + self.ratio_test.limit * self.elements.dt) < stage
            ):
                break
            self.elements.move((stage - self.elements.t) / self.elements.dt)
            self.elements.t = stage
            self.ratio_test.begin_edge(size)
            self.has_fallen = True
            self.note_progress()
        if self.has_fallen:  # The edge has a length, even if none of it is left.
            event.step = max(event.step, DBL_MIN)
        return event

    cdef inline Py_ssize_t next_segment(self, Event event) noexcept nogil:
        cdef Py_ssize_t e = event.element
        return self.elements.graphs.neighbour(
            self.elements.ids[e], self.elements.segment[e], event.heading
        )

    cdef void move(self, Event event) noexcept nogil:
        if fabs(event.step * self.elements.dt) > PROGRESS * self.elements.t:
            self.note_progress()
        self.elements.move(event.step)
        if self.is_careful:
            self.needs_refinement = True

    cdef inline void note_progress(self) noexcept nogil:
        self.idle = 0
        self.cycle = Cycle(0, 0, 0, 0)

    cdef void turn(self, Event event, Py_ssize_t segment) noexcept nogil:
        """Put the element of an event on its next segment."""
        cdef Py_ssize_t e = event.element, former_segment = self.elements.segment[e]
        self.events += 1
        note_turn(&self.cycle, e, former_segment, segment)
        self.idle += 1 if self.cycle.returns < MOST_RETURNS else INFINITY
        self.ratio_test.move_shifts(event)
        if self.elements.rule == RATCHET and event.step > 0:
            self.elements.ratchet()
        self.elements.place(e, segment)
        self.ratio_test.enter_segment(e, event.heading)
        self.elements.put_at_corner(e, event.heading, former_segment)
        if self.needs_refinement:
            self.system.refine(e)
            if (self.t_end - self.elements.t) * self.system.heading < 0:
                self.elements.t = self.t_end
            self.elements.put_at_corner(e, event.heading, former_segment)
            self.needs_refinement = False

    cdef inline bint passes_pause(self, Event event) noexcept nogil:
        if event.step == INFINITY:
            return False
        return self.elements.t + event.step * self.elements.dt > self.t_pause

    cdef inline bint ends_walk(self, Event event) noexcept nogil:
        if event.element == NOBODY or self.passes_pause(event):
            return True
        return event.step > 0 and self.log.count + 1 == self.log.capacity

    cdef int finish(self, Event event) noexcept nogil:
        """Take the last step, after which no element turns."""
        if event.step == INFINITY:
            return self.stop(RAY if self.elements.dt != 0 else BLOCKED)
        if self.passes_pause(event):
            self.elements.move((self.t_pause - self.elements.t) / self.elements.dt)
            return self.stop(PAUSED)
        if event.element != NOBODY:
            self.move(event)
            return self.stop(PAUSED)
        self.elements.move(event.step)
        self.elements.t = self.t_end
        if event.step > 0:
            self.system.refine(NOBODY)
        return self.stop(ENDED)

    cdef int stop(self, int outcome) noexcept nogil:
        if outcome == BROKE_DOWN:  # The fresh factorization will cost as much as many events.
            self.idle += self.elements.size
        self.log.add_edge(self.elements.driver)
        self.log.set_point()
        return outcome
