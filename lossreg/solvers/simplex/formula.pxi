# A smooth formula of single coefficients, which the pivots see through a quadratic model.
#
# The model of h is its Taylor expansion at some point. Once the pivots have minimized, that point
# moves to the proximal point of h at the solution, in the metric of the model's curvature. This is
# Newton's method, but the point stays in the domain and never overshoots where h'' is unbounded.

cdef double CURVATURE_GROWTH = 100  # A model's curvature changes by at most this factor at a time.
cdef double CURVATURE_RANGE = 1e10  # It stays within this factor of 1.


cdef struct Model:
    # A coefficient's term is ``weight * h(z)``, where ``z = factor * theta[entry] - shift``.
    Py_ssize_t entry
    double factor
    double shift
    double inside  # A point of the domain of h.
    double unit_weight
    End low  # The limits of the slope of h, with its conjugate there.
    End high
    Point point
    double slope
    double curvature
    double multiplier  # Of z, in the last gap.


@cython.final
cdef class Formula(Storage):
    """It has a model for each row of an ``EntrywiseFormula``."""

    cdef Univariate h
    cdef Terms terms
    cdef Pivots pivots
    cdef Py_ssize_t count
    cdef Model* models
    cdef double fixed_factor, varying_factor, factor, floor

    def __init__(self, Terms terms, Pivots pivots, formula):
        term = formula.function.term
        self.h = term.node.compiled
        self.floor = term.floor
        self.terms = terms
        self.pivots = pivots
        self.count = len(formula.links)
        if self.h.numbers.shape[0] not in (1, self.count):
            raise ValueError("The formula has numbers for another count of rows.")
        self.fixed_factor, self.varying_factor = formula.factors
        self.models = <Model*> self.new_zeros(self.count, sizeof(Model))
        cdef const Py_ssize_t* entries = self.keep_indices(formula.entries, self.count, terms.size)
        cdef const double[:, :] table = np.column_stack(
            [formula.links, np.vstack(term.tails(self.count)).T]
        )
        cdef Model* model
        cdef Py_ssize_t i
        for i in range(self.count):
            model = self.models + i
            model.entry = entries[i]
            model.factor, model.shift = table[i, 0], table[i, 1]
            model.inside, model.unit_weight = table[i, 2], table[i, 3]
            model.low = End(-INFINITY, table[i, 4], table[i, 6])
            model.high = End(INFINITY, table[i, 5], table[i, 7])
            model.point = self.h.at(i, argument(model, pivots.theta), model.inside)
            if not isfinite(model.point.value + model.point.right):
                model.point = self.h.at(i, model.inside, model.inside)
            model.slope = model.point.right
            model.curvature = within_factor(model.point.curvature, 1, CURVATURE_GROWTH)

    cdef void set_lam(self, double lam) noexcept nogil:
        cdef Py_ssize_t i
        self.factor = self.fixed_factor + lam * self.varying_factor
        for i in range(self.count):
            self.hand_over(self.models + i)

    cdef void hand_over(self, const Model* model) noexcept nogil:
        cdef Py_ssize_t j = model.entry
        cdef double rate = self.factor * model.unit_weight * model.factor
        self.pivots.curvature[j] = self.terms.ridge[j] + rate * model.factor * model.curvature
        self.terms.linear[j] = rate * slope_at(model, -model.shift)

    cdef bint improve(self, double share, double value) noexcept nogil:
        """Move the models to the pivots' point, unless they leave only this share of the value."""
        cdef Py_ssize_t i, j
        cdef double* gradient = self.pivots.gradient
        cdef double z, own = 0, gap = 0
        for i in range(self.count):
            z = argument(self.models + i, self.pivots.theta)
            gap += self.gap_of(i, z, slope_at(self.models + i, z), &own)
        if isfinite(gap) and gap <= share * max(value, own):
            return False
        for i in range(self.count):
            j = self.models[i].entry
            gradient[j] -= self.terms.smooth_slope(j)
            self.move(i, argument(self.models + i, self.pivots.theta))
            self.hand_over(self.models + i)
            gradient[j] += self.terms.smooth_slope(j)
        return True

    cdef void move(self, Py_ssize_t i, double z) noexcept nogil:
        cdef Model* model = self.models + i
        cdef Point last = model.point
        cdef double stiffness = model.curvature
        cdef double pull = slope_at(model, z) + stiffness * (z - last.z)
        cdef double resolution = DBL_EPSILON * (fabs(z) + fabs(pull) / stiffness)
        cdef Point point = self.h.root(i, pull, stiffness, last, model.inside, resolution)
        if not isfinite(point.z):
            return
        model.slope = pull - stiffness * (point.z - last.z)
        model.curvature = within_factor(point.curvature, stiffness, CURVATURE_GROWTH)
        model.curvature = within_factor(model.curvature, 1, CURVATURE_RANGE)
        model.point = point
        if point.curvature == INFINITY:  # The next search needs the curvature beside the kink.
            model.point = self.h.at(i, point.z, model.inside)

    cdef double gap(self, const double* theta, double* neg_gradient, double* value) noexcept nogil:
        """The formula's part of the duality gap, once it takes what L1 and L2 leave of the pull."""
        cdef Py_ssize_t i, j
        cdef Model* model
        cdef double z, rate, rest, slope, l1, gap = 0
        if self.factor == 0:
            return 0
        for i in range(self.count):
            model = self.models + i
            j = model.entry
            z = argument(model, theta)
            rate = self.factor * model.unit_weight * model.factor
            l1 = self.terms.high[self.terms.n + j]
            rest = neg_gradient[j] - self.terms.ridge[j] * theta[j]
            slope = (rest - min(max(rest - rate * slope_at(model, z), -l1), l1)) / rate
            slope = min(max(slope, model.low.slope), model.high.slope)
            neg_gradient[j] -= rate * slope
            model.multiplier = self.factor * model.unit_weight * slope
            gap += self.gap_of(i, z, slope, value)
        return gap

    cdef double gap_of(self, Py_ssize_t i, double z, double slope, double* value) noexcept nogil:
        """``h(z) + h*(slope) - slope * z``, weighted. The value gains h above its least value."""
        cdef const Model* model = self.models + i
        cdef double weight = self.factor * model.unit_weight
        if weight == 0:
            return 0
        cdef Bracket bracket = between(model.low, model.high)
        cdef double conjugate = self.h.conjugate_at(i, &bracket, slope, model.point, model.inside)
        cdef double height = self.h.at(i, z, model.inside).value
        value[0] += weight * (height - self.floor)
        return weight * (height + conjugate - slope * z)


cdef inline double argument(const Model* model, const double* theta) noexcept nogil:
    return model.factor * theta[model.entry] - model.shift


cdef inline double slope_at(const Model* model, double z) noexcept nogil:
    return model.slope + model.curvature * (z - model.point.z)


cdef inline double within_factor(double number, double centre, double factor) noexcept nogil:
    return min(max(number, centre / factor), centre * factor)
