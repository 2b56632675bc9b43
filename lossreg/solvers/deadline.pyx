"""How a compiled loop that runs without the GIL heeds the time limit and Ctrl-C."""

from cpython.exc cimport PyErr_CheckSignals

# The floating-point operations between two checks, which take some tens of milliseconds.
cdef double OPERATIONS_PER_CHECK = 1e8


cdef class Deadline:
    def __init__(self, clock):
        self.clock = clock
        self.operations = 0
        self.expired = False

    cdef int spend(self, double operations) except -1 nogil:
        """Count some work, and return whether the time is up. Ctrl-C raises from here."""
        self.operations += operations
        if self.operations >= OPERATIONS_PER_CHECK:
            with gil:
                self.check()
        return self.expired

    cdef int check(self) except -1:
        """The same, at once."""
        self.operations = 0
        PyErr_CheckSignals()
        self.expired = self.clock.expired
        return self.expired
