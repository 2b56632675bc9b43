"""Flows along a chain. One pass forward finds those that are possible, and one back picks them."""

import numpy as np


def chain_flows(const double[:, :] net, const double[:, :] limits):
    """Flows within their limits, for which each ``flow[k - 1] - flow[k]`` is within ``net``.

    Each table has a row of lower ends, and a row of upper ends.
    """
    cdef Py_ssize_t k, size = net.shape[1]
    cdef double wanted, least = 0, most = 0
    if not (net.shape[0] == limits.shape[0] == 2 and limits.shape[1] == size):
        raise ValueError("Each link needs two limits, and each entry two for its net flow.")
    flows = np.zeros(size)
    cdef double[::1] flow = flows, leasts = np.empty(size), mosts = np.empty(size)
    with nogil:
        for k in range(size):
            least = leasts[k] = min(max(least - net[1, k], limits[0, k]), limits[1, k])
            most = mosts[k] = max(min(most - net[0, k], limits[1, k]), limits[0, k])
        for k in range(size - 1, 0, -1):
            wanted = min(max(0.0, flow[k] + net[0, k]), flow[k] + net[1, k])
            flow[k - 1] = min(max(wanted, leasts[k - 1]), mosts[k - 1])
    return flows
