# The negative binomial's theta that is likeliest for given fitted values, by Newton's method.
#
# With the mean m, the ratio r = (y + theta) / (m + theta) and d(x) = log(x) - digamma(x), a row's
# log-likelihood has the slope log(r) - (r - 1) + d(theta) - d(y + theta). That form keeps its
# digits as theta grows, and the distribution tends to Poisson's.

cdef double LEAST_THETA = 1e-10
cdef double MOST_THETA = 1e8  # Relative to the largest mean. It stands for infinity.
cdef double LARGEST_LOG_MEAN = 175.0
cdef double LONGEST_LOG_STEP = 1.5, LAST_LOG_STEP = 1e-6  # In log(theta).
cdef double SCAN_RATIO = 10.0
cdef double SERIES_FROM = 20.0  # From here on, the series for d(x) is exact to rounding.


@cython.final
cdef class Dispersion:
    """The mean is ``exp(f + offset)``. Each search starts from the theta that the last found."""

    def __init__(self, y, weight, offset, double theta):
        self.n = len(y)
        self.y = checked_doubles(y, self.n)
        self.weight = checked_doubles(weight, self.n)
        self.offset = checked_doubles(np.broadcast_to(offset, self.n), self.n)
        counts, places = np.unique(self.y, return_inverse=True)
        self.counts = counts
        self.count_weights = np.bincount(places, self.weight)
        self.mean = np.zeros(self.n)
        self.slopes = np.zeros(self.n)
        self.bends = np.zeros(self.n)
        self.theta = theta

    def best(self, fits):
        """The theta for each row of fitted values. It is infinite without overdispersion."""
        cdef const double[:, ::1] table = checked_doubles(fits, self.n)
        cdef double[::1] thetas = np.empty(table.shape[0])
        with nogil:
            for j in range(table.shape[0]):
                self.maximize(&table[j, 0])
                thetas[j] = self.theta
        return np.asarray(thetas)

    def derivatives(self, f):
        """The gradient and the curvatures of half the deviance, at the theta for these values."""
        cdef const double[::1] fitted = checked_doubles(f, self.n)
        cdef double[::1] gradient = np.empty(self.n), curvatures = np.empty(self.n)
        self.maximize(&fitted[0])
        self.differentiate(&gradient[0], &curvatures[0])
        return np.asarray(gradient), np.asarray(curvatures)

    cdef bint maximize(self, const double* f) noexcept nogil:
        """Find ``theta``. Returns False if a mean was cut to keep it finite."""
        largest = 0.0
        excess = 0.0  # Of the squared residuals over Poisson's variance.
        for i in range(self.n):
            self.mean[i] = min(f[i] + self.offset[i], LARGEST_LOG_MEAN)
        exponentiate(self.n, &self.mean[0])
        for i in range(self.n):
            residual = self.y[i] - self.mean[i]
            excess += self.weight[i] * (residual * residual - self.y[i])
            largest = max(largest, self.mean[i])
        self.most = MOST_THETA * max(largest, 1.0)
        if excess > 0:  # The likelihood falls towards Poisson's.
            self.theta = self.climb(self.theta if self.theta < self.most else largest, INFINITY)
        elif excess <= 0:  # It is NaN if f is.
            self.theta = self.best_peak(f, max(largest, self.counts[self.counts.shape[0] - 1]))
        return log(largest) < LARGEST_LOG_MEAN - 1

    cdef double climb(self, double theta, double high) noexcept nogil:
        """The nearest maximum uphill, below ``high``. A step that leaves its bracket is halved."""
        cdef double slope, curvature, low = 0.0
        theta = max(theta, LEAST_THETA)
        for _ in range(MOST_STEPS):
            slope = self.slope(theta, &curvature)
            if slope > 0:
                low = theta
            else:
                high = theta
            if low >= self.most:
                return INFINITY
            if high <= LEAST_THETA:
                return LEAST_THETA
            step = copysign(LONGEST_LOG_STEP, slope if slope > 0 else -1.0)
            if fabs(slope) < -curvature * LONGEST_LOG_STEP:
                step = -slope / curvature
            if not (low < theta * exp(step) < high or fabs(step) <= LAST_LOG_STEP):
                step = log(sqrt(low * high) / theta)
            theta *= exp(step)
            if fabs(step) <= LAST_LOG_STEP:
                break
        return theta

    cdef double best_peak(self, const double* f, double largest) noexcept nogil:
        """Where Poisson's likelihood is a local maximum, the greatest of all.

        One large count that is fitted well can hide another. The scan ends where even means equal
        to the counts would be less likely than the best so far.
        """
        cdef double curvature, best = INFINITY, theta = SCAN_RATIO * largest
        cdef bint rises, rose = True
        greatest = self.log_likelihood(f, INFINITY)
        while theta > LEAST_THETA:
            rises = self.slope(theta, &curvature) > 0
            if rises and not rose:
                peak = self.climb(theta, SCAN_RATIO * theta)
                value = self.log_likelihood(f, peak)
                if value > greatest:
                    best, greatest = peak, value
            if self.saturated_log_likelihood(theta) < greatest:
                break
            rose = rises
            theta /= SCAN_RATIO
        return best

    cdef double slope(self, double theta, double* curvature) noexcept nogil:
        """The first two derivatives of the log-likelihood in ``log(theta)``."""
        cdef double own_rate, rate
        ratio_terms(self.n, theta, &self.y[0], &self.mean[0], &self.slopes[0], &self.bends[0])
        first = dot(self.n, &self.weight[0], &self.slopes[0])
        second = dot(self.n, &self.weight[0], &self.bends[0])
        own = log_less_digamma(theta, &own_rate)
        for k in range(self.counts.shape[0]):
            of_count = log_less_digamma(self.counts[k] + theta, &rate)
            first += self.count_weights[k] * (own - of_count)
            second += self.count_weights[k] * (own_rate - rate)
        curvature[0] = theta * (first + theta * second)
        return theta * first

    # These two leave out the sum of log(y!), which is the same for every theta.

    cdef double log_likelihood(self, const double* f, double theta) noexcept nogil:
        total = weighted_dot(self.n, &self.weight[0], &self.y[0], f)
        total += weighted_dot(self.n, &self.weight[0], &self.y[0], &self.offset[0])
        if theta == INFINITY:
            return total - dot(self.n, &self.weight[0], &self.mean[0])
        for i in range(self.n):
            total -= self.weight[i] * (self.y[i] + theta) * log1p(self.mean[i] / theta)
        for k in range(self.counts.shape[0]):
            total += self.count_weights[k] * log_rising_ratio(self.counts[k], theta)
        return total

    cdef double saturated_log_likelihood(self, double theta) noexcept nogil:
        total = 0.0
        for k in range(self.counts.shape[0]):
            y = self.counts[k]
            if y > 0:
                own = log_rising_ratio(y, theta) + y * log(y) - (y + theta) * log1p(y / theta)
                total += self.count_weights[k] * own
        return total

    cdef void differentiate(self, double* gradient, double* curvatures) noexcept nogil:
        """The derivatives in f of half the deviance, at ``theta``."""
        count_derivatives(
            self.n, 1 / self.theta, &self.weight[0], &self.y[0], &self.mean[0], gradient, curvatures
        )


cdef inline double log_rising_ratio(double y, double theta) noexcept nogil:
    """The log of ``theta (theta + 1) ... (theta + y - 1) / theta**y``."""
    return lgamma(y + theta) - lgamma(theta) - y * log(theta)


cdef double log_less_digamma(double x, double* derivative) noexcept nogil:
    """``log(x) - digamma(x)``, by the recurrence and then the asymptotic series."""
    far = x
    value = rate = 0.0
    while far < SERIES_FROM:
        value += 1 / far
        rate -= 1 / (far * far)
        far += 1
    if far > x:
        value += log(x / far)
        rate += 1 / x - 1 / far
    s = 1 / (far * far)
    series = 1 / 12.0 - s * (1 / 120.0 - s * (1 / 252.0 - s * (1 / 240.0 - s / 132)))
    derivative[0] = rate - s * (0.5 + (1 / 6.0 - s * (1 / 30.0 - s / 42)) / far)
    return value + 0.5 / far + s * series
