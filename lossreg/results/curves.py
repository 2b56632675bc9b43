"""What a path knows between its stored points."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import ClassVar

import numpy as np

from lossreg.arrays import EPS, Indices, Mask, Vector
from lossreg.results.spectrum import Spectrum
from lossreg.results.vertices import Vertices
from lossreg.roots import root

Norm = Callable[[Vector], float]

_BRACKET_STEPS = 40
# A scan starts this far above the first point shown, and has so many points to a decade.
_SCAN_HEADROOM = 1e5
_SCAN_DENSITY = 8
_CHANGE_LEFT = 1e-6  # A scan ends where the fit has this share of its total change left.


@dataclass(frozen=True, eq=False)
class Curve:
    """The points of a path. This base class is a grid, which knows nothing between its points."""

    vertices: Vertices
    spectrum: Spectrum | None = field(default=None, kw_only=True)  # If one gave the vertices.
    exact: ClassVar[bool] = False

    @property
    def points(self) -> Vertices:
        """The points that users see."""
        return self.vertices

    @property
    def end(self) -> float:
        """The least ``lam`` that was asked for and reached."""
        return float(self.vertices.lambdas[-1])

    def covers(self, lambdas: Vector) -> Mask:
        return np.isin(lambdas, self.vertices.lambdas)

    def at(self, lambdas: Vector) -> Vertices:
        """The points at values that are covered. Where a value repeats, the earliest."""
        return self.vertices.take(self._first_not_above(lambdas))

    def at_norm(self, norm: Norm, limit: float) -> Vertices | None:
        """The first point with this norm, or the end of a whole path that never reaches it."""
        norms = self._norms(norm)
        if norms.max() < limit and self.vertices.lambdas[-1] == 0:
            return self.vertices.take(slice(-1, None))
        equal = np.flatnonzero((norms == limit) & np.isfinite(self.vertices.lambdas))
        return self.vertices.take(equal[:1]) if len(equal) else None

    def sample(self, count: int) -> Vertices:
        """Points to cross-check."""
        return self.points.take(self._evenly(count))

    def _evenly(self, count: int) -> Indices:
        return np.unique(
            np.linspace(0, len(self.points.lambdas) - 1, count).round().astype(np.intp)
        )

    def _first_not_above(self, lambdas: Vector) -> Indices:
        return np.searchsorted(-self.vertices.lambdas, -lambdas, side="left")

    def _norms(self, norm: Norm) -> Vector:
        return np.array([norm(self.vertices.theta(k)) for k in range(len(self.vertices.lambdas))])


@dataclass(frozen=True, eq=False)
class PiecewiseLinear(Curve):
    """A path that is linear between the vertices, and constant above the first.

    If ``reciprocal``, it is linear in ``1 / lam``, and the first vertex is at infinity.
    """

    reciprocal: bool = False
    exact = True

    @cached_property
    def points(self) -> Vertices:
        return self.vertices.take(slice(int(self.reciprocal), None))

    def covers(self, lambdas: Vector) -> Mask:
        return lambdas >= self.vertices.lambdas[-1]

    def at(self, lambdas: Vector) -> Vertices:
        return self.vertices.blend(*self.locate(lambdas), lambdas)

    def locate(self, lambdas: Vector) -> tuple[Indices, Indices, Vector]:
        """The vertices after and before each value, and its share of the way back between them."""
        after = self._first_not_above(lambdas)
        before = np.maximum(after - 1, 0)
        low, high = self.vertices.lambdas[after], self.vertices.lambdas[before]
        with np.errstate(divide="ignore", invalid="ignore"):
            back = (
                (1 - low / lambdas) / (1 - low / high)
                if self.reciprocal
                else (lambdas - low) / (high - low)
            )
        return after, before, np.where((lambdas > low) & (high > low), back, 0.0)

    def until(self, lam: float) -> "PiecewiseLinear":
        """The part down to a value that is covered."""
        count = int(np.count_nonzero(self.vertices.lambdas > lam))
        if self.vertices.lambdas[count] == lam:
            return PiecewiseLinear(self.vertices.take(slice(count + 1)), self.reciprocal)
        above = self.vertices.take(slice(count))
        return PiecewiseLinear(above.then(self.at(np.array([lam]))), self.reciprocal)

    def at_norm(self, norm: Norm, limit: float) -> Vertices | None:
        norms = self._norms(norm)
        k = int(np.argmax(norms >= limit))
        if k == 0 or norms[k] == limit:
            return super().at_norm(norm, limit)

        def excess(share: float) -> float:
            return norm(self.along(np.array([k - 1]), share).theta(0)) - limit

        share = root(excess, (0.0, norms[k - 1] - limit), (1.0, norms[k] - limit))
        return self.along(np.array([k - 1]), share)

    def sample(self, count: int) -> Vertices:
        """Knots, and the middles of the edges that lead to them."""
        knots = self._evenly(count) + self.reciprocal
        both = self.along(knots[knots > 0] - 1, 0.5).then(self.vertices.take(knots))
        return both.take(np.argsort(-both.lambdas, kind="stable"))

    def along(self, edges: Indices, share: float) -> Vertices:
        high, low = self.vertices.lambdas[edges], self.vertices.lambdas[edges + 1]
        if self.reciprocal:
            with np.errstate(divide="ignore"):
                lambdas = np.where(
                    low > 0, 1 / ((1 - share) / high + share / low), np.fmin(high / 2, 1.0)
                )
        else:
            lambdas = high + share * (low - high)
        return self.vertices.blend(edges, edges + 1, np.full(len(edges), share), lambdas)


@dataclass(frozen=True, eq=False)
class PiecewiseConstant(PiecewiseLinear):
    """A path that is constant between the knots. Nothing lies between the two sides of a jump."""

    def at_norm(self, norm: Norm, limit: float) -> Vertices | None:
        return Curve.at_norm(self, norm, limit)

    def sample(self, count: int) -> Vertices:
        points = super().sample(count)
        lambdas = self.vertices.lambdas
        stored = {row.tobytes() for row in self.vertices.values}
        on_a_side = [row.tobytes() in stored for row in points.values]
        return points.take(np.flatnonzero(on_a_side | ~np.isin(points.lambdas, lambdas)))


@dataclass(frozen=True, eq=False)
class ClosedForm(Curve):
    """A path that ``evaluate`` gives for every ``lam``. The vertices are only for display."""

    evaluate: Callable[[Vector], Vertices]
    lam_min: float = 0.0
    exact = True

    @property
    def end(self) -> float:
        return self.lam_min

    def scan(self, fitted: Callable[[Vector], Vector]) -> Vector:
        """Values of ``lam`` over the whole range in which the fit moves, down to the end."""
        top = _SCAN_HEADROOM * (self.vertices.lambdas[0] or 1.0)
        if self.spectrum is None or self.spectrum.may_lack_columns:
            change_left = partial(self._change_left, fitted, fitted(self._theta(self.end)))
            least = self.end
        else:
            change_left = partial(self.spectrum.change_left, end=self.end)
            # Below that, the penalty is rounding error beside every column's square.
            least = max(self.end, min(EPS * self.spectrum.least_square, top))
        lam = top
        near = _CHANGE_LEFT * change_left(top)
        for _ in range(_BRACKET_STEPS):
            lam = max(lam / 10, least)
            if lam == least or change_left(lam) <= near:
                break
        grid = np.geomspace(top, lam, int(_SCAN_DENSITY * np.log10(top / lam)) + 2)
        return grid if lam == self.end else np.append(grid, self.end)

    def covers(self, lambdas: Vector) -> Mask:
        return np.ones(len(lambdas), dtype=bool)

    def at(self, lambdas: Vector) -> Vertices:
        return self.evaluate(lambdas)

    def at_norm(self, norm: Norm, limit: float) -> Vertices | None:
        def excess(lam: float) -> float:
            return norm(self._theta(lam)) - limit

        low = 0.0, excess(0.0)
        if low[1] <= 0:
            return self.at(np.zeros(1))
        lam = float(self.vertices.lambdas[-1]) or 1.0
        for _ in range(_BRACKET_STEPS):
            high = lam, excess(lam)
            if high[1] <= 0:
                return self.at(np.array([root(excess, low, high)]))
            low = high
            lam = 10 * lam
        return None

    def _theta(self, lam: float) -> Vector:
        return self.at(np.array([lam])).theta(0)

    def _change_left(self, fitted: Callable[[Vector], Vector], last: Vector, lam: float) -> float:
        return float(np.linalg.norm(fitted(self._theta(lam)) - last))


@dataclass(frozen=True, eq=False)
class Iterates(Curve):
    """The iterates of a procedure. Asked for any ``lam``, it stops at the first that reaches it."""

    def covers(self, lambdas: Vector) -> Mask:
        return np.ones(len(lambdas), dtype=bool)

    def at(self, lambdas: Vector) -> Vertices:
        return self.vertices.take(
            np.minimum(self._first_not_above(lambdas), len(self.vertices.lambdas) - 1)
        )

    def at_norm(self, norm: Norm, limit: float) -> Vertices | None:
        beyond = np.append(self._norms(norm) > limit * (1 + 1e-12), True)
        return self.vertices.take(np.array([np.argmax(beyond) - 1]))
