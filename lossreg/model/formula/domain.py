"""The constraints that a smooth formula hides in its domain.

In ``f - y * log(f)``, the logarithm keeps f positive by its own slope, but not where y is 0. CVXPY
still requires ``f >= 0`` there, and the minimizer may lie on that edge. So such rows get a linear
constraint, and a term that is smooth beyond it.
"""

import numpy as np

from lossreg.arrays import Table, Vector
from lossreg.model.formula.atoms import Log, Power
from lossreg.model.formula.functions import values
from lossreg.model.formula.nodes import Node, Sum

_FAR = 2.0**40  # In units of the fit, an edge beyond this is none.
_HALVINGS = 100  # They narrow that distance to 2**-60.


def hidden_limits(node: Sum, n: int) -> Table | None:
    """The least and greatest z of each row, where only an atom without weight sets them."""
    parts = list(node.walk())
    has_domain = any(isinstance(x, Log) or (isinstance(x, Power) and x.exponent < 1) for x in parts)
    if not has_domain or all(np.all(w) for x in parts if isinstance(x, Sum) for w in x.weights):
        return None
    relaxed = node.without_idle_atoms()
    limits = np.empty((2, n))
    for side, sign in enumerate([-1.0, 1.0]):
        inside, outside = _edge(node, np.full(n, sign * _FAR))
        is_hidden = np.isfinite(values(relaxed, outside)) & ~np.isfinite(values(node, outside))
        limits[side] = np.where(is_hidden, inside, sign * np.inf)
    return limits if np.isfinite(limits).any() else None


def _edge(node: Node, outside: Vector) -> tuple[Vector, Vector]:
    """Points on either side of the domain's edge, by bisection from zero, which is inside."""
    inside = np.zeros(len(outside))
    for _ in range(_HALVINGS):
        middle = (inside + outside) / 2
        is_inside = np.isfinite(values(node, middle))
        inside = np.where(is_inside, middle, inside)
        outside = np.where(is_inside, outside, middle)
    return inside, outside
