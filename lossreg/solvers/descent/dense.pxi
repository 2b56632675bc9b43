# The design of a dense X.

cdef Py_ssize_t PANEL_ROWS = 256  # BLAS multiplies at least so many rows of X at once.
cdef Py_ssize_t PANEL_ENTRIES = 2**15  # It takes more, up to this size, if the columns are few.


cdef struct Queue:
    # Up to four columns of one output that wait for their product.
    int count
    const double* columns[4]
    double factors[4]
    Py_ssize_t places[4]


@cython.final
cdef class DenseDesign(Design):
    """Columns of the same output go four at a time, so that its fitted values are read once."""

    cdef Queue* queues

    def __init__(self, DenseColumns X, columns, outputs, Py_ssize_t output_count, deadline):
        Design.__init__(self, X, columns, outputs, output_count, deadline)
        self.queues = <Queue*> self.new_zeros(output_count, sizeof(Queue))

    cdef inline const double* column(self, Py_ssize_t j) noexcept nogil:
        return (<DenseColumns> self.X).values + self.columns[j] * self.n

    cdef Py_ssize_t stored_in(self, Py_ssize_t j) noexcept nogil:
        return self.n

    cdef void dot_each(
        self, Py_ssize_t count, const Py_ssize_t* entries, const double* u, double scale,
        double* out,
    ) noexcept nogil:
        cdef double products[4]
        for k in range(count):
            queue = self.queues + self.outputs[entries[k]]
            queue.columns[queue.count] = self.column(entries[k])
            queue.places[queue.count] = k
            queue.count += 1
            if queue.count == 4:
                vectors.dot4(self.n, queue.columns, u + self.start(entries[k]), products)
                for m in range(4):
                    out[queue.places[m]] = scale * products[m]
                queue.count = 0
        for output in range(self.output_count):
            queue = self.queues + output
            for m in range(queue.count):
                product = vectors.dot(self.n, queue.columns[m], u + output * self.n)
                out[queue.places[m]] = scale * product
            queue.count = 0

    cdef void combine(
        self, Py_ssize_t count, const Py_ssize_t* entries, const double* factors, double* f
    ) noexcept nogil:
        """It reads the columns backwards and ``dot_each`` forwards, so each starts in the cache."""
        clear(self.length, f)
        for k in range(count - 1, -1, -1):
            queue = self.queues + self.outputs[entries[k]]
            queue.columns[queue.count] = self.column(entries[k])
            queue.factors[queue.count] = factors[k]
            queue.count += factors[k] != 0
            if queue.count == 4:
                vectors.axpy4(self.n, queue.factors, queue.columns, f + self.start(entries[k]))
                queue.count = 0
        for output in range(self.output_count):
            queue = self.queues + output
            for m in range(queue.count):
                vectors.axpy(self.n, queue.factors[m], queue.columns[m], f + output * self.n)
            queue.count = 0

    cdef double dot_with_margin(
        self, Py_ssize_t j, const double* u, const double* distances, double* margin
    ) noexcept nogil:
        start = self.start(j)
        return rows.dot_with_margin(self.n, self.column(j), u + start, distances + start, margin)

    cdef double weighted_dot(
        self, Py_ssize_t j, const double* weights, const double* vector
    ) noexcept nogil:
        return vectors.weighted_dot(self.n, weights, self.column(j), vector)

    cdef int copy_rows(
        self, Py_ssize_t count, const Py_ssize_t* index, double* out
    ) except -1 nogil:
        size = self.size
        for j in range(size):
            column = self.column(j)
            for r in range(count):
                out[r * size + j] = column[index[r]]
        return 0

    cdef int sum_products(
        self, Py_ssize_t count, const Py_ssize_t* entries, Py_ssize_t first, const double* roots,
        Square products,
    ) except -1 nogil:
        """BLAS takes one panel of rows at a time, so that X is never copied whole."""
        cdef int height, width = count, new = count - first, stride = products.stride
        cdef double one = 1.0
        cdef Py_ssize_t top = 0, most = min(max(PANEL_ROWS, PANEL_ENTRIES // count), self.n)
        panel = <double*> allocate(most * count, sizeof(double))
        try:
            while top < self.n and not self.deadline.spend(most * count * (1 + new / BLAS_GAIN)):
                height = min(most, self.n - top)
                for k in range(count):
                    own = roots + self.start(entries[k]) + top
                    rows.multiply_entries(
                        height, own, self.column(entries[k]) + top, panel + k * height
                    )
                if first == 0:
                    dsyrk(
                        "U", "T", &width, &height, &one, panel, &height, &one, products.entries,
                        &stride,
                    )
                else:
                    dgemm(
                        "T", "N", &width, &new, &height, &one, panel, &height,
                        panel + first * height, &height, &one, products.entries, &stride,
                    )
                top += height
        finally:
            PyMem_RawFree(panel)
        return 0
