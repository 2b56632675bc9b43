# The last few points of a grid, from which the next is extrapolated.

cdef enum:
    MEMORY = 4  # The points that are kept.

cdef double NEAR_RATIO = 0.7  # Neighbours on a grid, at this ratio or closer, predict the next.


@cython.final
cdef class History(Storage):
    """The latest point is the first. Each has a gradient of the given ``length``."""

    cdef Py_ssize_t count, size, length
    cdef double lambdas[MEMORY]
    cdef double* thetas[MEMORY]
    cdef double* gradients[MEMORY]

    def __init__(self, Py_ssize_t size, Py_ssize_t length):
        self.size = size
        self.length = length
        for k in range(MEMORY):
            self.thetas[k] = self.new_doubles(size)
            self.gradients[k] = self.new_doubles(length)

    cdef inline bint ends_at(self, double lam) noexcept nogil:
        return self.count > 0 and self.lambdas[0] == lam

    cdef void add(self, double lam, const double* theta, const double* gradient) noexcept nogil:
        """A point at the same lam as the latest replaces it."""
        cdef Py_ssize_t k
        if not self.ends_at(lam):
            self.count = min(self.count + 1, <Py_ssize_t> MEMORY)
            for k in range(MEMORY - 1, 0, -1):
                self.lambdas[k] = self.lambdas[k - 1]
                self.thetas[k], self.thetas[k - 1] = self.thetas[k - 1], self.thetas[k]
                self.gradients[k], self.gradients[k - 1] = self.gradients[k - 1], self.gradients[k]
        self.lambdas[0] = lam
        copy(self.size, theta, self.thetas[0])
        copy(self.length, gradient, self.gradients[0])

    cdef void extrapolate(self, double lam, double** points, double* out) noexcept nogil:
        """Lagrange's polynomial in lam through the latest ``thetas`` or ``gradients``."""
        count = self.count_neighbours(lam)
        latest = points[0]
        copy(self.size, latest, out)
        for k in range(1, count):
            share = 1.0
            for m in range(count):
                if m != k:
                    share *= (lam - self.lambdas[m]) / (self.lambdas[k] - self.lambdas[m])
            earlier = points[k]
            for j in range(self.size):
                out[j] += share * (earlier[j] - latest[j])

    cdef Py_ssize_t count_neighbours(self, double lam) noexcept nogil:
        """How many of the latest points lead to lam closely and evenly enough."""
        later_gap = 0.0
        for k in range(self.count):
            gap = self.lambdas[k] - lam
            if not (0 < gap <= (1 - NEAR_RATIO) * self.lambdas[k] and later_gap <= 2 * gap):
                return k
            lam = self.lambdas[k]
            later_gap = gap
        return self.count
