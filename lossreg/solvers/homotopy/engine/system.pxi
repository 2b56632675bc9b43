# The equations of an edge: each element stays on the line of its segment.

cdef Py_ssize_t FEWEST_SPARE = 36, MOST_SPARE = 96  # The room by which a full table grows.


cdef class System:
    """The abstract base, which owns a factorization of those equations.

    A rate must exceed ``noise`` times the size of its terms before it may cause a pivot.
    """

    cdef Storage storage
    cdef Elements elements
    cdef Deadline deadline
    cdef double noise
    cdef int heading  # Whether t rises or falls.
    cdef double direction_size  # Relative to the elements' scales.
    cdef Py_ssize_t* order  # The element that each unknown of the factorization stands for.

    def __init__(self, Elements elements not None, int heading, double noise, Deadline deadline):
        self.storage = Storage()
        self.elements = elements
        self.deadline = deadline
        self.noise = noise
        self.heading = heading
        self.order = self.storage.new_indices(elements.size + 2)

    def factorize(self):
        """Start from nothing. Raises ``LinAlgError`` if the equations are singular."""
        raise NotImplementedError

    def inherit(self, previous, places):
        """Take over the factorization of the same edge on another working set.

        ``places`` holds the place in this working set of each of all the elements.
        """
        raise NotImplementedError

    cdef int find_direction(self) except -1 nogil:
        """Set the elements' speeds. Returns False if rounding has spoilt the factorization."""

    cdef bint pivot(self, Event event, Py_ssize_t segment) noexcept nogil:
        """Update for an element's move to a segment. Returns False if its rate is only noise."""

    cdef void refine(self, Py_ssize_t turned) noexcept nogil:
        """Put the point back on its lines, by iterative refinement.

        The element that has just ``turned`` stays at its corner. With NOBODY, t stays as it is.
        """

    cdef int copy_order(
        self, System previous, Py_ssize_t first, Py_ssize_t last, const Py_ssize_t[::1] places
    ) except -1:
        cdef Py_ssize_t k, g
        require(last - first <= self.elements.size, "a place for each factorized element")
        for k in range(first, last):
            g = previous.elements.ids[previous.order[k]]
            require(g < places.shape[0], "a place for each element")
            self.order[k] = places[g]
            require(0 <= places[g] < self.elements.size, "a place for each factorized element")
        return 0

    cdef Py_ssize_t capacity_for(self, Py_ssize_t count) noexcept nogil:
        return min(count + min(FEWEST_SPARE + count // 5, MOST_SPARE), self.elements.size + 3)
