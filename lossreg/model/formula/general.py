"""A sum of convex functions of one variable that have no pieces, and may have kinks or a domain.

Solvers see it through its Moreau envelope, and the certificate through a bound on its conjugate.
It serves as a loss, and as the g of a penalty g(A theta).
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, final

import numpy as np
import scipy.sparse as sp

from lossreg.arrays import Matrix, Table, Vector
from lossreg.model.bound_loss import RowSum
from lossreg.model.envelope import MoreauEnvelope
from lossreg.model.formula.functions import STEEP, CurvedFormula
from lossreg.model.formula.nodes import Node, values
from lossreg.model.pieces import ON_KINK

_FAR = 2.0**40  # An edge of the domain that is this many times ``1 + |inside|`` away is none.
_HALVINGS = 100
_FINEST = _FAR / 2**_HALVINGS  # They narrow that distance to this.
_CONTINUITY = 1e-4  # A square root rises by less than this from its edge to ON_KINK.
_TINY_SLOPE = 1e-300  # A row is least between the points with this slope and its negative.
# A rise in the slope is a kink if it exceeds this share of the slope, and this multiple of what the
# curvature explains.
_LEAST_JUMP = 1e-9
_SHARPNESS = 4.0


@final
class GeneralFormula(CurvedFormula):
    def bound(self, y: Vector, weight: Vector, offset: Vector | None) -> "GeneralSum":
        return GeneralSum(self, y if offset is None else y - offset, weight)

    def why_not_smooth(self) -> str | None:
        return "its loss has a kink or an unbounded curvature"

    def derivative(self, y: Vector, f: Vector) -> Vector:
        left, right, _ = self.slopes(f - y)
        return np.clip(np.clip(0.0, left, right), -STEEP, STEEP)

    def slopes(self, z: Vector) -> Table:
        """The least and the greatest subgradient of the node, and its curvature."""
        return self.node.compiled.slopes(z, self.inside)

    @cached_property
    def domain(self) -> Table:
        """The least and the greatest z at which each row is finite, or one pair for all rows."""
        if not any(each.limits_domain for each in self.node.walk()):
            return np.array([[-np.inf], [np.inf]])
        inside = self.inside + np.zeros(self.node.rows)
        return np.array([_edge(self.node, inside, sign) for sign in (-1.0, 1.0)])

    @cached_property
    def closed_edges(self) -> Table:
        """The ``domain``, without the edges towards which the function rises for ever."""
        outwards = np.array([[-1.0], [1.0]])
        at_edge = values(self.node, self.domain)
        within = values(self.node, self.domain - ON_KINK * outwards)
        with np.errstate(invalid="ignore"):
            is_closed = np.abs(at_edge - within) <= _CONTINUITY * (1 + np.abs(within))
        return np.where(is_closed, self.domain, np.inf * outwards)

    def tails(self, n: int) -> tuple[Table, Table]:
        """At an edge of the domain, every steeper slope is a subgradient."""
        slopes, conjugates = super().tails(n)
        has_edge = np.isfinite(self.domain)
        steepest = np.array([[-np.inf], [np.inf]])
        return np.where(has_edge, steepest, slopes), np.where(has_edge, np.inf, conjugates)


@final
@dataclass(frozen=True, eq=False)
class GeneralSum(RowSum):
    """``weight @ node(z - y)``, with the members that a penalty's function has too."""

    term: GeneralFormula
    metric = 1.0
    is_differentiable = False

    @classmethod
    def of(cls, node: Node, inside: Vector, weight: Vector) -> "GeneralSum":
        term = GeneralFormula(node.as_sum(), inside=inside)
        floor = float(term.lowest(inside)[0].min())
        return cls(replace(term, floor=floor), np.zeros(len(weight)), weight)

    def value(self, f: Vector) -> float:
        """A point that only rounding keeps out of the domain counts as on its edge."""
        return float(self.weight @ values(self.term.node, self._onto_domain(f - self.y)))

    def sensitivity(self, f: Vector, error: float) -> float:
        z = np.clip(f - self.y, *self.term.domain)
        near = np.clip(z + np.array([[-error], [0.0], [error]]), *self.term.domain)
        below, here, above = values(self.term.node, near)
        rise = np.maximum(below, above) - here + self.term.value_rounding(self.y, self.y + z)
        return float(self.weight @ rise)

    @cached_property
    def closed_edges(self) -> Table | None:
        edges = self.term.closed_edges
        return self.y + edges if np.isfinite(edges).any() else None

    def derivatives(self, f: Vector) -> tuple[Vector, Vector]:
        z = np.clip(f - self.y, *self.term.domain)
        left, right, curvature = self.term.slopes(z)
        if self.closed_edges is not None:
            lower, upper = self.term.closed_edges
            left = np.where(z == lower, right, left)
            right = np.where(z == upper, left, right)
        left, right, curvature = np.clip([left, right, curvature], -STEEP, STEEP)
        return self.weight * np.clip(0.0, left, right), self.weight * curvature

    def gradient(self, f: Vector) -> Vector:
        return self.derivatives(f)[0]

    def subdifferential(self, f: Vector, reach: Any) -> tuple[Vector, Vector]:
        low, high, is_kink = self._slopes_around(f - self.y, reach)
        gradient = self.gradient(f)
        return (
            np.where(is_kink, self.weight * low, gradient),
            np.where(is_kink, self.weight * high, gradient),
        )

    def envelope(self, z: Vector, u: Vector, step: Any) -> MoreauEnvelope:
        weight = self.weight
        if not weight.any():  # As under a limit whose multiplier is zero.
            return MoreauEnvelope(np.zeros(len(z)), np.zeros(len(z)), np.full(len(z), np.nan))
        term = self.term
        _, slope, curvature = term.node.compiled.proximal(
            z - self.y, u / weight, step * weight, term.inside
        )
        return MoreauEnvelope(weight * slope, weight * curvature, np.full(len(z), np.nan))

    def times(self, factor: float) -> "GeneralSum":
        return replace(self, weight=factor * self.weight)

    def in_units(self, units: Vector) -> "GeneralSum":
        term, factor = self.term.in_unit(units)
        assert isinstance(term, GeneralFormula)
        return GeneralSum(term, self.y / units, factor * self.weight)

    def gauge(self, u: Vector) -> float:
        """Zero, since ``dual_bounds`` is all of the conjugate's domain."""
        return 0.0

    @cached_property
    def has_kink(self) -> bool:
        """Whether each row has one where it is least, so that a large weight holds it there."""
        ends = np.array(self.minimizers()) - self.y
        is_finite = np.isfinite(ends)
        kinks = [self._slopes_around(z, ON_KINK)[2] for z in np.where(is_finite, ends, 0.0)]
        return bool(np.all(kinks | ~is_finite) and is_finite.any(axis=0).all())

    def minimizers(self) -> tuple[Vector, Vector]:
        """The ends of the interval on which each row is least."""
        term = self.term
        least, greatest = term.slope_range(self.y)
        ends = []
        for slope in (-_TINY_SLOPE, _TINY_SLOPE):
            wanted = np.full(len(self.y), slope)
            found = self.y + term.node.compiled.with_slope(wanted, term.inside, term.inside)
            ends.append(np.select([wanted < least, wanted > greatest], [-np.inf, np.inf], found))
        return ends[0], ends[1]

    def face(self, z: Vector, reach: float) -> tuple[Matrix, Vector]:
        """E and c, where ``E @ z = c`` holds the entries that are within ``reach`` of a kink."""
        z = z - self.y
        low, high, is_kink = self._slopes_around(z, reach)
        low, high = np.clip([low, high], -STEEP, STEEP)
        between = np.where(is_kink, (low + high) / 2, low)
        kinks = self.y + self.term.node.compiled.with_slope(between, z, self.term.inside)
        held = np.flatnonzero(is_kink)
        return sp.eye_array(len(z), format="csr")[held], kinks[held]

    def curvature(self, z: Vector) -> Matrix:
        return sp.diags_array(self.derivatives(z)[1])

    def _onto_domain(self, z: Vector) -> Vector:
        nearest = np.clip(z, *self.term.closed_edges)
        return np.where(np.abs(nearest - z) <= ON_KINK, nearest, z)

    def _slopes_around(self, z: Vector, reach: Any) -> tuple[Vector, Vector, Any]:
        """The slopes just beyond ``reach`` on each side, and whether a kink lies between."""
        z = np.clip(z, *self.term.domain)
        low, _, low_curvature = self.term.slopes(z - reach)
        _, high, high_curvature = self.term.slopes(z + reach)
        with np.errstate(invalid="ignore"):
            explained = _SHARPNESS * reach * (low_curvature + high_curvature)
            least = _LEAST_JUMP * (np.abs(low) + np.abs(high))
            is_edge = np.isinf(low) | np.isinf(high)
            return low, high, is_edge | (high - low > explained + least)


def _edge(node: Node, inside: Vector, sign: float) -> Vector:
    """The last point of the domain on one side, by bisection. Overflow does not end a domain."""
    outside = inside + sign * _FAR * (1 + np.abs(inside))
    has_edge = ~node.is_in_domain(outside)
    if not has_edge.any():
        return np.full(len(inside), sign * np.inf)
    finest = _FINEST * (1 + np.abs(inside))
    guesses = _near_roots(node)
    for _ in range(len(guesses) + _HALVINGS):
        middle = (inside + outside) / 2
        if guesses:
            guess = guesses.pop()
            middle = np.where((guess - inside) * (guess - outside) < 0, guess, middle)
        straddles_zero = inside * outside < 0  # Most edges are there, and must be met exactly.
        middle = np.where(straddles_zero, 0.0, middle)
        is_inside = np.isfinite(values(node, middle))
        inside = np.where(is_inside, middle, inside)
        outside = np.where(is_inside, outside, middle)
        is_found = np.abs(outside - inside) <= np.maximum(np.spacing(np.abs(inside)), finest)
        if np.all(is_found | ~has_edge):
            break
    return np.where(has_edge, inside, sign * np.inf)


def _near_roots(node: Node) -> list[Vector]:
    """Points on both sides of where an affine argument of a logarithm or the like is zero."""
    guesses = []
    for atom in node.walk():
        for argument in atom.args if atom.limits_domain else ():
            line = argument.as_sum()
            if not line.args:
                with np.errstate(all="ignore"):
                    root = np.divide(-line.level, line.slope)
                    margin = 2 * np.spacing(np.abs(root)) + _FINEST
                    guesses += [root - margin, root + margin, root]
    return guesses
