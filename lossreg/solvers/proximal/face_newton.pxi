# Newton's step on the face of a proximal point, for ``x'Hx / 2 + linear @ x + g(x)``.
#
# The operator's Jacobian is C C', where C' (S + K) C = I for its stiffness S and g's curvature K.
# So along the columns of C, the objective's Hessian is ``I + C' (H - S) C``. In the coordinates
# that its Cholesky factor gives, that is the identity. There, Newton's move along some of the
# face's limits is the projection of the free move, which needs no new factor.

cdef double LEAST_PIVOT = 1e-12  # Relative to the stiffness, which is about H's greatest curvature.
cdef double DEPENDENT = 1e-13  # A limit's normal of which a projection leaves this share.
cdef double LIMIT_COST = 6  # The operations that a limit takes, for each entry of the factor.


@cython.final
cdef class FaceNewton(Storage):
    cdef Operator operator
    cdef Columns hessian
    cdef Deadline deadline
    cdef Cholesky factor
    cdef double* column  # One of C.
    cdef double* product
    cdef double* reduced  # A vector with an entry for each column of C.
    cdef double* remaining  # What is left of Newton's move, in the factor's coordinates.
    cdef double[:, ::1] normals  # An orthonormal basis of those of the limits that are held.
    cdef Py_ssize_t normal_count

    def __init__(self, Operator operator, Columns hessian, Deadline deadline):
        self.operator = operator
        self.hessian = hessian
        self.deadline = deadline
        self.factor = Cholesky(1)
        self.column = self.new_doubles(operator.size)
        self.product = self.new_doubles(operator.size)
        self.reduced = self.new_doubles(2 * operator.size)
        self.remaining = self.new_doubles(2 * operator.size)
        self.normals = np.empty((1, 1))

    cdef int find_move(self, const double* x, const double* error, double* move) except -1 nogil:
        """``x`` is the operator's last result, and ``error`` is the KKT error there."""
        cdef Py_ssize_t k
        self.operator.differentiate(x)
        self.operator.find_limits(x)
        cdef Py_ssize_t rank = self.operator.rank
        if rank > self.factor.capacity:
            with gil:
                self.factor = Cholesky(rank + rank // 4)
                self.normals = np.empty((self.factor.capacity, self.factor.capacity))
        for k in range(rank):
            self.fill_row(k)
            self.reduced[k] = LEAST_PIVOT
        self.factor.factorize(rank, self.reduced)
        self.transform(error, self.remaining)
        scale_by(rank, -1.0, self.remaining)
        self.find_remaining(move)
        return 0

    cdef int descend_within_face(self, double* x, double* move) except -1 nogil:
        """Take x along that move. From each limit that it meets, it goes on along that limit."""
        cdef Py_ssize_t met
        cdef double length
        self.normal_count = 0
        while True:
            length = self.reach(x, move, &met)
            axpy(self.operator.size, length, move, x)
            if length == 1 or self.deadline.spend(LIMIT_COST * <double> self.operator.rank ** 2):
                return 0
            scale_by(self.operator.rank, 1 - length, self.remaining)
            self.hold(self.operator.limits + met)
            self.operator.limit_count -= 1
            self.operator.limits[met] = self.operator.limits[self.operator.limit_count]
            self.find_remaining(move)

    cdef double reach(self, const double* x, const double* move, Py_ssize_t* met) noexcept nogil:
        """The share of the move up to the first limit, whose place goes into ``met``, or else 1."""
        cdef Py_ssize_t k
        cdef const Limit* limit
        cdef double rate, room, length = 1
        for k in range(self.operator.limit_count):
            limit = self.operator.limits + k
            rate = left_side(limit, move)
            room = max(limit.level - left_side(limit, x), 0.0)
            if room < length * rate:
                length = room / rate
                met[0] = k
        return length

    cdef void hold(self, const Limit* limit) noexcept nogil:
        """Project the remaining move on a limit, unless those that are held imply it."""
        cdef Py_ssize_t k, rank = self.operator.rank
        if self.normal_count == rank:
            return
        cdef double* normal = &self.normals[self.normal_count, 0]
        clear(self.operator.size, self.product)
        for k in range(2):
            self.product[limit.entries[k]] += limit.factors[k]
        self.transform(self.product, normal)
        cdef double before = dot(rank, normal, normal)
        for _ in range(2):
            self.project(normal)
        cdef double square = dot(rank, normal, normal)
        if square > DEPENDENT**2 * before:
            scale_by(rank, 1 / sqrt(square), normal)
            self.normal_count += 1
            axpy(rank, -dot(rank, normal, self.remaining), normal, self.remaining)

    cdef void project(self, double* vector) noexcept nogil:
        """Take out its parts along the normals, four at a time."""
        cdef const double* four[4]
        cdef double parts[4]
        cdef Py_ssize_t k, first = 0, rank = self.operator.rank
        while first + 4 <= self.normal_count:
            for k in range(4):
                four[k] = &self.normals[first + k, 0]
            dot4(rank, four, vector, parts)
            scale_by(4, -1.0, parts)
            axpy4(rank, parts, four, vector)
            first += 4
        for k in range(first, self.normal_count):
            axpy(rank, -dot(rank, &self.normals[k, 0], vector), &self.normals[k, 0], vector)

    cdef void transform(self, const double* gradient, double* out) noexcept nogil:
        """A gradient in the factor's coordinates."""
        cdef Py_ssize_t k
        for k in range(self.operator.rank):
            out[k] = column_dot(self.operator, k, gradient)
        self.factor.solve_forward(out)

    cdef void find_remaining(self, double* move) noexcept nogil:
        """The remaining move, as one of x."""
        cdef Py_ssize_t k
        copy(self.operator.rank, self.remaining, self.reduced)
        self.factor.solve_back(self.reduced)
        clear(self.operator.size, move)
        for k in range(self.operator.rank):
            add_column(self.operator, k, self.reduced[k], move)

    cdef void fill_row(self, Py_ssize_t k) noexcept nogil:
        cdef Py_ssize_t j, later, place
        cdef Py_ssize_t first = self.operator.starts[k], end = self.operator.starts[k + 1]
        cdef double* row = self.factor.upper + k * self.factor.capacity
        clear(self.operator.size, self.product)
        for place in range(first, end):
            j = self.operator.entries[place]
            self.column[j] = self.operator.values[place]
            self.product[j] = -self.operator.stiffness[j] * self.column[j]
        self.hessian.add_each(
            end - first, self.operator.entries + first, self.column, 1.0, self.product
        )
        for later in range(k, self.operator.rank):
            row[later] = column_dot(self.operator, later, self.product)
        row[k] += 1 + LEAST_PIVOT


cdef inline double left_side(const Limit* limit, const double* x) noexcept nogil:
    return limit.factors[0] * x[limit.entries[0]] + limit.factors[1] * x[limit.entries[1]]
