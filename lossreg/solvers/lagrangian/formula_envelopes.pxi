# The envelopes of formulas without pieces, such as a power or an entropy, of single elements.


@cython.final
cdef class FormulaEnvelopes(Storage):
    """The rows of the ``terms`` follow one another, from the element ``first`` on."""

    def __init__(self, Envelopes elements, Py_ssize_t first, terms, weights):
        cdef Univariate formula
        cdef const double[:] insides
        cdef Py_ssize_t row, k = 0
        self.elements = elements
        self.first = first
        self.count = sum([len(term.weights) for term in terms])
        self.weight = self.keep_doubles(weights, self.count)
        self.formulas = [term.function.term.node.compiled for term in terms]
        self.rows = <FormulaRow*> self.new_zeros(self.count, sizeof(FormulaRow))
        for formula, term in zip(self.formulas, terms):
            _, insides = formula.table(term.weights, term.function.term.inside)
            for row in range(len(insides)):
                self.rows[k] = FormulaRow(<void*> formula, row, insides[row])
                k += 1

    cdef Envelope at(self, Py_ssize_t k, double z) noexcept nogil:
        """The derivatives of the envelope of row k."""
        cdef const FormulaRow* own = self.rows + k
        cdef double u = self.elements.u[self.first + k], step = self.elements.step[self.first + k]
        cdef double weight = self.weight[k]
        if not weight > 0:
            return Envelope(0.0, 0.0, 0)
        cdef Jet found = (<Univariate> own.formula).envelope(
            own.row, z, u / weight, step * weight, own.inside
        )
        return Envelope(weight * found.first, weight * found.second, 0)
