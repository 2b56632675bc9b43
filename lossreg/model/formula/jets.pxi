# The atoms on jets: a value, with its first two derivatives along one direction.
#
# At a kink, a jet follows the piece that the direction leads into. Outside a domain, its value is
# NaN.

cpdef enum Operation:
    AFFINE
    ADD
    ABS
    HUBER
    EXP
    LOG
    LOGISTIC
    POWER
    X_EXP
    MAXIMUM
    MINIMUM
    HYPOT
    LOG_ADD_EXP
    RELATIVE_ENTROPY


cdef inline double times(double a, double b) noexcept nogil:
    """A factor of zero stands for a constant, which an infinite slope leaves constant."""
    return 0 if a == 0 or b == 0 else a * b


cdef inline Jet chain(Jet x, double value, double slope, double curvature) noexcept nogil:
    """h(x), from the value and the derivatives of h."""
    cdef double second = times(curvature, x.first * x.first) + times(slope, x.second)
    return Jet(value, times(slope, x.first), second)


cdef inline Jet add(Jet x, double weight, Jet y) noexcept nogil:
    """``x + weight * y``. A term of weight zero still limits the domain."""
    cdef double value = x.value + weight * y.value
    return Jet(value, x.first + times(weight, y.first), x.second + times(weight, y.second))


cdef inline Jet negative(Jet x) noexcept nogil:
    return Jet(-x.value, -x.first, -x.second)


cdef inline Jet maximum(Jet x, Jet y) noexcept nogil:
    if x.value == y.value:
        return x if x.first >= y.first else y
    return x if x.value > y.value or isnan(x.value) else y


cdef inline Jet logistic(Jet x) noexcept nogil:
    cdef double small = exp(-fabs(x.value))
    cdef double slope = (1 if x.value > 0 else small) / (1 + small)
    return chain(x, log1p(small) + fmax(x.value, 0), slope, small / ((1 + small) * (1 + small)))


cdef inline Jet huber(Jet x, double width) noexcept nogil:
    if fabs(x.value) <= width:
        return chain(x, x.value * x.value, 2 * x.value, 2)
    return chain(x, width * (2 * fabs(x.value) - width), copysign(2 * width, x.value), 0)


cdef inline Jet power(Jet x, double p, bint takes_negatives) noexcept nogil:
    if p == 2:
        return chain(x, x.value * x.value, 2 * x.value, 2)
    if x.value < 0 and not takes_negatives:
        return Jet(NAN, 0, 0)
    cdef double base = x.value + 0.0  # No negative zero.
    cdef double slope = p * pow(base, p - 1)
    if base == 0:
        return chain(x, pow(base, p), slope, p * (p - 1) * pow(base, p - 2))
    return chain(x, slope * base / p, slope, slope * (p - 1) / base)


cdef inline Jet euclidean(Jet x, Jet y) noexcept nogil:
    cdef double length = hypot(x.value, y.value)
    if length == 0:
        return Jet(0, hypot(x.first, y.first), 0)
    cdef double cosine = x.value / length, sine = y.value / length
    cdef double across = cosine * y.first - sine * x.first
    cdef double second = across * across / length + times(cosine, x.second) + times(sine, y.second)
    return Jet(length, cosine * x.first + sine * y.first, second)


cdef inline Jet log_add_exp(Jet x, Jet y) noexcept nogil:
    """From the greater of the two, so that nothing cancels."""
    if x.value < y.value:
        x, y = y, x
    return add(x, 1, logistic(add(y, -1, x)))


cdef inline Jet relative_entropy(Jet x, Jet y) noexcept nogil:
    """``x * log(x / y)``."""
    if not (x.value >= 0 and y.value >= 0):
        return Jet(NAN, 0, 0)
    if x.value == 0:
        return Jet(0, times(-INFINITY, x.first), times(INFINITY, fabs(x.first)))
    cdef double ratio = x.value / y.value, logarithm = log(ratio)
    cdef double across = x.first - ratio * y.first
    cdef double second = across * across / x.value + (logarithm + 1) * x.second - ratio * y.second
    return Jet(x.value * logarithm, logarithm * x.first + across, second)


cdef inline Jet unary(Operation operation, Jet x, double a, double b) noexcept nogil:
    cdef double e
    if operation == ABS:
        return maximum(x, negative(x))
    if operation == HUBER:
        return huber(x, a)
    if operation == LOG:
        return chain(x, log(x.value), 1 / x.value, -1 / (x.value * x.value))
    if operation == LOGISTIC:
        return logistic(x)
    if operation == POWER:
        return power(x, a, b != 0)
    e = exp(x.value)
    if operation == X_EXP:
        return chain(x, x.value * e, (x.value + 1) * e, (x.value + 2) * e)
    return chain(x, e, e, e)


cdef inline Jet binary(Operation operation, Jet x, Jet y) noexcept nogil:
    if operation == MAXIMUM:
        return maximum(x, y)
    if operation == MINIMUM:
        return negative(maximum(negative(x), negative(y)))
    if operation == HYPOT:
        return euclidean(x, y)
    if operation == LOG_ADD_EXP:
        return log_add_exp(x, y)
    return relative_entropy(x, y)
