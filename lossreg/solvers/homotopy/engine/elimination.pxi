# Which elements are unknowns of the bordered system, and how all the others follow from them.
#
# Most elements' inputs follow from the line of their own segment, and are eliminated. Each other
# element has a slot in the system. Elements of the inner side are eliminated even if their input
# depends on their output: rows with curvature, or else ridge coefficients. On the outer side, only
# constant inputs are.

cdef double GAIN_LIMIT = 1e3  # Eliminating an element magnifies rounding error by its gain.
# So many inner elements may keep a slot for the sake of accuracy. Careful tracing gives one to
# all if it can, since eliminating rows squares the condition number.
cdef Py_ssize_t SPARE_SLOTS = 64, SPARE_SLOTS_WITH_CARE = 500


@cython.final
cdef class Elimination:
    cdef Storage storage
    cdef Elements elements
    cdef Coupling coupling
    cdef bint is_careful, rows_are_inner
    cdef bint is_crowded  # Whether too many inner elements have curvature to give each a slot.
    cdef Py_ssize_t* slot  # The slot of each element, or 0.
    cdef double* gain  # An eliminated input moves by gain * output + drift * t.
    cdef double* drift
    cdef Py_ssize_t* wanted

    def __init__(self, Elements elements, Coupling coupling, bint is_careful):
        require_coupling(coupling.columns, elements)
        self.storage = Storage()
        self.elements = elements
        self.coupling = coupling
        self.is_careful = is_careful
        self.slot = self.storage.new_indices(elements.size)
        self.gain = self.storage.new_doubles(elements.size)
        self.drift = self.storage.new_doubles(elements.size)
        self.wanted = self.storage.new_indices(elements.coefs + 1)
        self.choose_inner_side()

    cdef void choose_inner_side(self) noexcept nogil:
        cdef Py_ssize_t e, free = 0, slanted_coefs = 0, slanted_rows = 0
        cdef Py_ssize_t coefs = self.elements.coefs, size = self.elements.size
        cdef Py_ssize_t spare = SPARE_SLOTS_WITH_CARE if self.is_careful else SPARE_SLOTS
        for e in range(coefs):
            free += not is_pinned(self.elements.segment[e])
            slanted_coefs += self.is_slanted(e)
        for e in range(coefs, size):
            slanted_rows += self.is_slanted(e)
        self.rows_are_inner = self.has_curvature(coefs, size) or not self.has_curvature(0, coefs)
        if self.rows_are_inner:
            self.is_crowded = slanted_rows > 2 * free + spare
        else:
            self.is_crowded = slanted_coefs > size - coefs + spare

    cdef inline bint is_slanted(self, Py_ssize_t e) noexcept nogil:
        return self.elements.shape.on_input[e] != 0 and self.elements.shape.on_output[e] != 0

    cdef bint has_curvature(self, Py_ssize_t first, Py_ssize_t last) noexcept nogil:
        cdef Py_ssize_t e
        for e in range(first, last):
            if self.elements.graphs.greatest_curvature(self.elements.ids[e]) > 0:
                return True
        return False

    cdef inline bint is_inner(self, Py_ssize_t e) noexcept nogil:
        return (e >= self.elements.coefs) == self.rows_are_inner

    cdef bint can_eliminate(self, Py_ssize_t e) noexcept nogil:
        if not self.is_slanted(e):
            return self.elements.shape.on_input[e] != 0
        if not self.is_inner(e):
            return False
        if self.is_crowded:
            return True
        cdef double gain = self.elements.graphs.greatest_curvature(self.elements.ids[e])
        cdef bint is_mild = gain <= GAIN_LIMIT * self.elements.u_scale[e]
        return is_mild and self.rows_are_inner and not self.is_careful

    cdef void eliminate(self, Py_ssize_t e) noexcept nogil:
        cdef Line line = self.elements.line(e)
        self.slot[e] = 0
        self.gain[e] = -line.on_output / line.on_input
        self.drift[e] = line.rate / line.on_input

    cdef void give_slot(self, Py_ssize_t e, Py_ssize_t slot) noexcept nogil:
        self.slot[e] = slot
        self.gain[e] = 0
        self.drift[e] = 0

    cdef void propagate(self, Pair values, double t, bint everywhere) noexcept nogil:
        """From the slots' inputs to the eliminated inputs, and to the outputs.

        Unless ``everywhere``, outputs on which the system does not depend may be left at zero.
        """
        clear(self.elements.size, values.output)
        if self.rows_are_inner:
            self.from_coefs(values, t)
            self.from_rows(values, t, everywhere)
        else:
            self.from_rows(values, t, True)
            self.from_coefs(values, t)

    cdef void from_coefs(self, Pair values, double t) noexcept nogil:
        add_eliminated(self.elements.coefs, self.gain, values.output, self.drift, t, values.input)
        self.coupling.to_rows(values)

    cdef void from_rows(self, Pair values, double t, bint everywhere) noexcept nogil:
        cdef Py_ssize_t count, coefs = self.elements.coefs
        add_eliminated(
            self.elements.size - coefs, self.gain + coefs, values.output + coefs,
            self.drift + coefs, t, values.input + coefs,
        )
        if self.coupling.to_coefs_by_rows(values):
            return
        count = self.list_coefs(0, True)
        if everywhere:
            count = self.list_coefs(count, False)
        self.coupling.to_coefs(values, count, self.wanted)

    cdef Py_ssize_t list_coefs(self, Py_ssize_t count, bint moving) noexcept nogil:
        """List those that move, or the others. The last go first, since they are in the cache."""
        cdef Py_ssize_t e
        for e in range(self.elements.coefs - 1, -1, -1):
            self.wanted[count] = e
            count += ((self.slot[e] > 0) | (self.drift[e] != 0)) == moving
        return count
