# The loss's quadratic expansion at an anchor plus the penalty, on a working set of blocks.

# Blocks join in batches, since each batch costs a pass over the working set. Beside the violators,
# a batch has some blocks that may soon violate: a number, plus a share of the working set.
cdef double SOON_NEEDED = 0.1  # The least KKT ratio of such a block.
cdef double EARLY_COUNT = 30, EARLY_SHARE = 0.15
cdef double SMALL_BATCH = 30  # A batch is at most this large, or as large as the working set.
cdef double LAST_BATCHES = 1.5  # If no more than so many batches are left, they all join.
cdef double LATEST_SHARE = 0.3  # Of the last model, in the running mean of the products.


cdef class Model(Storage):
    """It has its own design and penalty, on its entries in the order in which they joined.

    A subclass gives ``minimize``.
    """

    cdef Design all_columns
    cdef Penalty all_terms
    cdef Loss loss
    cdef Design design
    cdef Penalty penalty
    cdef Py_ssize_t* entries  # The place of each among all entries.
    cdef Py_ssize_t* is_held  # For each of all blocks.
    cdef Py_ssize_t intercept  # Its entry, if there is a single one, or else -1.
    cdef Hessian hessian
    cdef MatrixHessian matrix  # The same Hessian, or None if that is no matrix.
    cdef double* neg_gradient  # Of the model, at its minimizer.
    cdef double* room
    cdef double spent  # In operations.

    def __init__(self, Design design, Loss loss, Penalty penalty, bint has_intercept):
        """A single intercept is the last block."""
        self.all_columns = design
        self.all_terms = penalty
        self.loss = loss
        self.design = design.empty()
        self.penalty = Penalty(penalty.size)
        self.entries = self.new_indices(penalty.size)
        self.is_held = self.new_indices(penalty.block_count)
        self.neg_gradient = self.new_doubles(penalty.size)
        self.room = self.new_doubles(penalty.size)
        self.intercept = -1
        if has_intercept:
            self.intercept = 0
            self.add_block(penalty.block_count - 1)

    cdef int minimize(
        self, const double* anchor, const double* at_anchor, double* theta, double size, double goal
    ) except -1 nogil:
        """Move ``theta`` until its KKT error in the model is within ``goal``. False if that fails.

        The arguments have all entries. ``size`` is as ``Penalty.check`` takes it.
        """

    cdef int go_back_to(self, const double* theta) except -1 nogil:
        """The last minimizer was far too distant, so the next model must not start from it."""
        return 0

    cdef int spend(self, double operations) except -1 nogil:
        """Count some work, and return whether the time is up."""
        self.spent += operations
        return self.design.deadline.spend(operations)

    cdef void add_block(self, Py_ssize_t b) noexcept nogil:
        self.is_held[b] = True
        for j in range(self.all_terms.starts[b], self.all_terms.starts[b + 1]):
            self.entries[self.design.size] = j
            self.design.append(self.all_columns, j)
        self.penalty.append(self.all_terms, b)

    cdef void add_all(self) noexcept nogil:
        for b in range(self.all_terms.block_count):
            if not self.is_held[b]:
                self.add_block(b)

    cdef void add_violators(self, const double* ratios) noexcept nogil:
        """Add the blocks that violate their KKT conditions most, and some that soon will."""
        cdef Py_ssize_t nonzero = 0, violating = 0, count
        block_count = self.all_terms.block_count
        for b in range(block_count):
            if ratios[b] > 1 and not self.is_held[b]:
                violating += 1
                nonzero += ratios[b] == INFINITY
        if violating == 0:
            return
        held = self.penalty.block_count + nonzero
        wanted = violating - nonzero + EARLY_COUNT + EARLY_SHARE * held
        count = <Py_ssize_t> min(wanted, max(SMALL_BATCH, held))
        if held + LAST_BATCHES * count >= block_count:
            self.add_all()
            return
        for b in range(block_count):
            self.room[b] = 0.0 if self.is_held[b] else ratios[b]
        least = least_of_greatest(block_count, self.room, SOON_NEEDED, count, self.room)
        for b in range(block_count):
            if ratios[b] >= least and not self.is_held[b]:
                self.add_block(b)

    cdef void count_products(self, double operations) noexcept nogil:
        """Note what one model has cost, if it had no matrix."""
        if self.matrix is None:
            products = operations / self.hessian.product_cost
            self.loss.products_per_model += LATEST_SHARE * (products - self.loss.products_per_model)

    cdef bint wants_matrix(self) noexcept nogil:
        return self.loss.prefers_matrix(self.design)

    cdef bint is_hessian_unfit(self) noexcept nogil:
        """Whether it lacks some entries, or should become a matrix."""
        if self.hessian.size < self.design.size:
            return True
        return self.matrix is None and self.wants_matrix()

    cdef int update_hessian(self, bint is_stale, double damping) except -1 nogil:
        """Make the Hessian cover the working set. Returns whether it was computed anew."""
        size = self.design.size
        wants_matrix = self.wants_matrix()
        if self.hessian is None or wants_matrix != (self.matrix is not None):
            self.replace_hessian(wants_matrix)
            is_stale = True
        elif wants_matrix and size > self.matrix.matrix.stride:
            self.enlarge_matrix()
        if not is_stale and self.hessian.can_extend():
            self.hessian.extend()
            return False
        self.hessian.renew(damping)
        self.spend(self.hessian.renewal_cost)
        return True

    cdef int replace_hessian(self, bint wants_matrix) except -1 with gil:
        capacity = self.all_terms.size
        self.hessian = self.matrix = None  # Its memory is released first.
        if wants_matrix:
            self.hessian = self.matrix = MatrixHessian(self.design, self.loss, capacity)
        else:
            self.hessian = self.loss.hessian_by_columns(self.design, capacity, self.intercept)
        return 0

    cdef int enlarge_matrix(self) except -1 with gil:
        if not self.matrix.can_extend():
            self.matrix.size = 0
        self.matrix.reserve(self.design.size)
        return 0
