# The cross products Z'Z of some scaled columns of a sparse X.
#
# A table of numbers and indicators has both full columns and thin ones. The thin ones are written
# out row by row, and each row adds the products of its few entries. The full ones go to BLAS.


cdef struct RowEntry:
    Py_ssize_t position  # Among the listed columns.
    double value


@cython.final
cdef class SparseProducts:
    """It holds memory only during ``fill``, and needs no GIL for that."""

    cdef Py_ssize_t count, full_count
    cdef Py_ssize_t* full  # The positions of the full columns.
    cdef Py_ssize_t* row_starts
    cdef RowEntry* by_row
    cdef double* panel  # Some rows of the full columns, one row after the other.
    cdef double* among_full
    cdef double* with_full  # For each column, its products with the full ones.

    cdef int fill(
        self, SparseDesign design, Py_ssize_t count, const Py_ssize_t* entries, Py_ssize_t first,
        const double* roots, Square products,
    ) except -1 nogil:
        """As ``Design.sum_products``."""
        cdef Py_ssize_t top = 0
        self.full = NULL
        self.by_row = NULL
        self.panel = NULL
        try:
            self.reserve(design, count, entries)
            self.write_thin_rows(design, entries, roots)
            while top < design.n:
                end = min(top + PANEL_ROWS, design.n)
                operations = self.add_full_products(design, entries, roots, top, end)
                operations += self.add_thin_products(first, top, end, products)
                if design.deadline.spend(operations):
                    break
                top = end
            self.copy_full_products(first, products)
        finally:
            PyMem_RawFree(self.full)
            PyMem_RawFree(self.by_row)
            PyMem_RawFree(self.panel)
        return 0

    cdef int reserve(
        self, SparseDesign design, Py_ssize_t count, const Py_ssize_t* entries
    ) except -1 nogil:
        cdef Py_ssize_t width = 0, thin_entries = 0
        self.full = <Py_ssize_t*> allocate(count + design.n + 2, sizeof(Py_ssize_t))
        self.row_starts = self.full + count
        for a in range(count):
            if design.stored_in(entries[a]) == design.n:
                self.full[width] = a
                width += 1
            else:
                thin_entries += design.stored_in(entries[a])
        self.by_row = <RowEntry*> allocate(thin_entries, sizeof(RowEntry))
        self.panel = <double*> allocate((PANEL_ROWS + width + count) * width, sizeof(double))
        self.among_full = self.panel + PANEL_ROWS * width
        self.with_full = self.among_full + width * width
        self.count = count
        self.full_count = width
        return 0

    cdef void write_thin_rows(
        self, SparseDesign design, const Py_ssize_t* entries, const double* roots
    ) noexcept nogil:
        """A counting sort. It moves ``ends[i]`` from the start of row i to its end."""
        cdef Py_ssize_t n = design.n
        ends = self.row_starts + 1
        for a in range(self.count):
            if design.stored_in(entries[a]) < n:
                for k in range(design.begins[entries[a]], design.ends[entries[a]]):
                    ends[design.rows[k] + 1] += 1
        for i in range(n):
            ends[i + 1] += ends[i]
        for a in range(self.count):
            if design.stored_in(entries[a]) < n:
                own = roots + design.start(entries[a])
                for k in range(design.begins[entries[a]], design.ends[entries[a]]):
                    i = design.rows[k]
                    self.by_row[ends[i]] = RowEntry(a, own[i] * design.values[k])
                    ends[i] += 1

    cdef double add_full_products(
        self, SparseDesign design, const Py_ssize_t* entries, const double* roots, Py_ssize_t top,
        Py_ssize_t end,
    ) noexcept nogil:
        """Over these rows, all that have a full column. Returns the operations."""
        cdef int width = self.full_count, height = end - top
        cdef double one = 1.0
        if width == 0:
            return 0
        for c in range(width):
            j = entries[self.full[c]]
            own = roots + design.start(j)
            values = design.values + design.begins[j]
            for i in range(top, end):
                self.panel[(i - top) * width + c] = own[i] * values[i]
        dsyrk("U", "N", &width, &height, &one, self.panel, &width, &one, self.among_full, &width)
        for i in range(top, end):
            row = self.panel + (i - top) * width
            for k in range(self.row_starts[i], self.row_starts[i + 1]):
                target = self.with_full + self.by_row[k].position * width
                vectors.axpy(width, self.by_row[k].value, row, target)
        return width * (height * width / BLAS_GAIN + self.row_starts[end] - self.row_starts[top])

    cdef double add_thin_products(
        self, Py_ssize_t first, Py_ssize_t top, Py_ssize_t end, Square products
    ) noexcept nogil:
        """Over these rows, those of two thin columns. Returns the operations."""
        operations = 0.0
        by_row = self.by_row
        for i in range(top, end):
            begin = self.row_starts[i]
            for k in range(begin, self.row_starts[i + 1]):
                if by_row[k].position >= first:
                    target = products.entries + (by_row[k].position - first) * products.stride
                    factor = by_row[k].value
                    for m in range(begin, k + 1):
                        target[by_row[m].position] += factor * by_row[m].value
                    operations += 2 * (k + 1 - begin)
        return operations

    cdef void copy_full_products(self, Py_ssize_t first, Square products) noexcept nogil:
        width = self.full_count
        for c in range(width):
            for d in range(c + 1):
                product = self.among_full[c * width + d]
                self.with_full[self.full[c] * width + d] = product
                self.with_full[self.full[d] * width + c] = product
        for a in range(self.count):
            for c in range(width):
                later = max(a, self.full[c])
                if later >= first:
                    place = (later - first) * products.stride + min(a, self.full[c])
                    products.entries[place] = self.with_full[a * width + c]
