# The elements that a full step would carry onto a kink or past it.
#
# One is held there by the quadratic that its envelope has within the kink's zone. The slope and the
# curvature of that quadratic, at the start of the step, take the place of the element's own.


cdef Py_ssize_t hold_crossings(
    EnvelopeLine line, double* slopes, double* curvatures
) noexcept nogil:
    """Returns how many more elements and groups are held."""
    cdef Py_ssize_t i, count = 0
    for i in range(line.functions.count):
        if curvatures[i] != 1 / line.functions.step[i]:
            count += hold_element(line, i, slopes, curvatures)
    for i in range(line.others.groups.count):
        if not line.others.groups.is_on_kink(i, curvatures):
            count += hold_group(line, i, slopes, curvatures)
    return count


cdef inline bint hold_element(
    EnvelopeLine line, Py_ssize_t i, double* slopes, double* curvatures
) noexcept nogil:
    """It is held at the end of its piece, unless the next piece joins that smoothly."""
    cdef Py_ssize_t place = line.low_places[i]
    if envelope(line.functions, i, line.z[i], line.move[i]).place == place:
        return False
    cdef Py_ssize_t below = place // 2 - (line.move[i] < 0)
    cdef const Piece* piece = line.functions.pieces + i * line.functions.length + below
    if not jump_after(piece) > 0:
        return False
    slopes[i] = line.functions.u[i] + (line.z[i] - piece.end) / line.functions.step[i]
    curvatures[i] = 1 / line.functions.step[i]
    return True


cdef inline bint hold_group(
    EnvelopeLine line, Py_ssize_t group, double* slopes, double* curvatures
) noexcept nogil:
    """It is held at zero if the step turns it by more than a right angle."""
    cdef Py_ssize_t i, first = line.others.groups.starts[group]
    cdef Py_ssize_t end = line.others.groups.starts[group + 1]
    cdef const double* u = line.functions.u
    cdef double x, product = 0, step = line.functions.step[first]
    for i in range(first, end):
        x = line.z[i] + step * u[i]
        product += x * (x + line.move[i])
    if not product < 0:
        return False
    for i in range(first, end):
        slopes[i] = u[i] + line.z[i] / step
        curvatures[i] = 1 / step
    return True
