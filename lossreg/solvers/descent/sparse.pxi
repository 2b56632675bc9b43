# The design of a sparse X.

cdef double SPARSE_COST = 4.0
cdef Py_ssize_t BISECTION_COST = 16  # Finding one row of a column costs as much as reading so many.


@cython.final
cdef class SparseDesign(Design):
    """Entry j has ``values[k]`` in ``rows[k]``, for k from ``begins[j]`` up to ``ends[j]``.

    A full column, such as a centred one, needs no indices, and goes through the dense loops.
    """

    cdef Py_ssize_t* begins
    cdef Py_ssize_t* ends
    cdef int* rows
    cdef double* values
    cdef SparseProducts sums

    def __init__(self, SparseColumns X, columns, outputs, Py_ssize_t output_count, deadline):
        starts = np.asarray(X.starts)
        limit = len(X.values) + 1
        self.begins = self.keep_indices(starts[columns], len(columns), limit)
        self.ends = self.keep_indices(starts[1:][columns], len(columns), limit)
        with cython.boundscheck(False):  # X may have no entries.
            self.rows = <int*> &X.rows[0]
            self.values = <double*> &X.values[0]
        self.sums = SparseProducts()
        Design.__init__(self, X, columns, outputs, output_count, deadline)

    cdef Design empty(self):
        """Columns that lie far apart in X are copied together, where they are read sooner."""
        cdef SparseDesign design = Design.empty(self)
        if self.size < self.X.n_columns and self.output_count == 1:
            count = <Py_ssize_t> self.stored
            design.rows = <int*> design.new_zeros(count, sizeof(int))
            design.values = design.new_doubles(count)
        return design

    cdef void append(self, Design source, Py_ssize_t j) noexcept nogil:
        begin = (<SparseDesign> source).begins[j]
        count = source.stored_in(j)
        if self.values != (<SparseDesign> source).values:
            used = <Py_ssize_t> self.stored
            memcpy(self.rows + used, (<SparseDesign> source).rows + begin, count * sizeof(int))
            copy(count, (<SparseDesign> source).values + begin, self.values + used)
            begin = used
        self.begins[self.size] = begin
        self.ends[self.size] = begin + count
        Design.append(self, source, j)

    cdef double entry_cost(self) noexcept nogil:
        return SPARSE_COST

    cdef Py_ssize_t stored_in(self, Py_ssize_t j) noexcept nogil:
        return self.ends[j] - self.begins[j]

    cdef double dot(self, Py_ssize_t j, const double* u) noexcept nogil:
        begin = self.begins[j]
        count = self.stored_in(j)
        u += self.start(j)
        if count == self.n:
            return vectors.dot(count, self.values + begin, u)
        return rows.sparse_dot(count, self.rows + begin, self.values + begin, u)

    cdef void dot_each(
        self, Py_ssize_t count, const Py_ssize_t* entries, const double* u, double scale,
        double* out,
    ) noexcept nogil:
        for k in range(count):
            out[k] = scale * self.dot(entries[k], u)

    cdef void combine(
        self, Py_ssize_t count, const Py_ssize_t* entries, const double* factors, double* f
    ) noexcept nogil:
        clear(self.length, f)
        for k in range(count):
            if factors[k] != 0:
                self.add(entries[k], factors[k], f + self.start(entries[k]))

    cdef inline void add(self, Py_ssize_t j, double factor, double* target) noexcept nogil:
        begin = self.begins[j]
        count = self.stored_in(j)
        if count == self.n:
            vectors.axpy(count, factor, self.values + begin, target)
        else:
            rows.sparse_axpy(count, factor, self.rows + begin, self.values + begin, target)

    cdef void add_weighted(
        self, Py_ssize_t j, double factor, const double* weights, double* target
    ) noexcept nogil:
        begin = self.begins[j]
        count = self.stored_in(j)
        values = self.values + begin
        if count == self.n:
            vectors.weighted_axpy(count, factor, weights, values, target)
        else:
            rows.sparse_weighted_axpy(count, factor, weights, self.rows + begin, values, target)

    cdef double dot_with_margin(
        self, Py_ssize_t j, const double* u, const double* distances, double* margin
    ) noexcept nogil:
        u += self.start(j)
        distances += self.start(j)
        if self.stored_in(j) == self.n:
            return rows.dot_with_margin(self.n, self.values + self.begins[j], u, distances, margin)
        product = total = 0.0
        for k in range(self.begins[j], self.ends[j]):
            product += self.values[k] * u[self.rows[k]]
            total += fabs(self.values[k]) * distances[self.rows[k]]
        margin[0] = total
        return product

    cdef double weighted_dot(
        self, Py_ssize_t j, const double* weights, const double* vector
    ) noexcept nogil:
        if self.stored_in(j) == self.n:
            return vectors.weighted_dot(self.n, weights, self.values + self.begins[j], vector)
        total = 0.0
        for k in range(self.begins[j], self.ends[j]):
            total += self.values[k] * weights[self.rows[k]] * vector[self.rows[k]]
        return total

    cdef double weighted_square(self, Py_ssize_t j, const double* weights) noexcept nogil:
        values = self.values + self.begins[j]
        if self.stored_in(j) == self.n:
            return vectors.weighted_dot(self.n, weights, values, values)
        total = 0.0
        for k in range(self.begins[j], self.ends[j]):
            total += self.values[k] * self.values[k] * weights[self.rows[k]]
        return total

    cdef int copy_rows(
        self, Py_ssize_t count, const Py_ssize_t* index, double* out
    ) except -1 nogil:
        """A short column is read whole. In a long one, each row is found by bisection."""
        places = <int*> allocate(self.n, sizeof(int))  # Counted from 1, for the rows to copy.
        clear(count * self.size, out)
        for r in range(count):
            places[index[r]] = r + 1
        for j in range(self.size):
            if self.stored_in(j) > BISECTION_COST * count:
                for r in range(count):
                    self.X.take(self.columns[j], 1, index + r, out + r * self.size + j)
                continue
            for k in range(self.begins[j], self.ends[j]):
                if places[self.rows[k]] > 0:
                    out[(places[self.rows[k]] - 1) * self.size + j] = self.values[k]
        PyMem_RawFree(places)
        return 0

    cdef int sum_products(
        self, Py_ssize_t count, const Py_ssize_t* entries, Py_ssize_t first, const double* roots,
        Square products,
    ) except -1 nogil:
        return self.sums.fill(self, count, entries, first, roots, products)
