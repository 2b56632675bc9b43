# Noticing that the events at one value of t go round in a cycle, by Brent's method.
#
# Ties are broken so that no set of segments comes twice. Rounding error can undo that.

cdef Py_ssize_t MOST_RETURNS = 10  # Rounding may still lead out of a cycle after fewer.


cdef struct Cycle:
    uint64_t state  # A hash of all the elements' segments.
    uint64_t remembered  # The state after the last power of two of the events.
    Py_ssize_t events, returns


cdef inline void note_turn(
    Cycle* cycle, Py_ssize_t element, Py_ssize_t former_segment, Py_ssize_t segment
) noexcept nogil:
    cycle.state ^= hash_of(element, former_segment) ^ hash_of(element, segment)
    cycle.returns += cycle.state == cycle.remembered
    cycle.events += 1
    if cycle.events & (cycle.events - 1) == 0:
        cycle.remembered = cycle.state


cdef inline uint64_t hash_of(Py_ssize_t element, Py_ssize_t segment) noexcept nogil:
    """The two numbers side by side, mixed by products with a large odd number."""
    cdef uint64_t bits = (<uint64_t> element << 16) + segment + 1
    for _ in range(2):
        bits *= 0x9E3779B97F4A7C15ULL
        bits ^= bits >> 32
    return bits
