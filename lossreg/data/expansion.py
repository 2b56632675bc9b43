"""How columns of X become columns of the model: all that a fitted model keeps of that."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, final

import numpy as np

from lossreg.arrays import Indices, Table, Vector

_FEWEST_DIGITS = 6
_ALL_DIGITS = 17


class Entries(NamedTuple):
    """Some encoded columns, as the same number of entries in each row. Other entries are zero."""

    places: Indices  # Which of the columns each entry is in. Entries in one place add up.
    values: Table
    width: int

    @classmethod
    def of_numbers(cls, x: Vector) -> "Entries":
        return cls(np.zeros((len(x), 1), np.intp), x[:, None], 1)

    @classmethod
    def of_codes(cls, codes: Indices, width: int) -> "Entries":
        """Indicators of the codes from 1 on."""
        if width == 0:
            return cls(np.empty((len(codes), 0), np.intp), np.empty((len(codes), 0)), 0)
        return cls(
            np.maximum(codes - 1, 0)[:, None], (codes > 0).astype(np.float64)[:, None], width
        )

    def beside(self, other: "Entries") -> "Entries":
        places = np.hstack([self.places, self.width + other.places])
        return Entries(places, np.hstack([self.values, other.values]), self.width + other.width)

    def times(self, other: "Entries") -> "Entries":
        """The product of each of these columns with each of the other's."""
        shape = len(self.values), self.values.shape[1] * other.values.shape[1]
        places = other.width * self.places[:, :, None] + other.places[:, None, :]
        with np.errstate(over="ignore", invalid="ignore"):  # What is not finite is refused later.
            values = self.values[:, :, None] * other.values[:, None, :]
        return Entries(places.reshape(shape), values.reshape(shape), self.width * other.width)

    def __matmul__(self, coef: Table) -> Table:
        return np.einsum("ij,ij...->i...", self.values, coef[self.places])


@final
@dataclass(frozen=True)
class SplineBasis:
    """B-splines without the first. Beyond the outer knots they go on as straight lines."""

    knots: tuple[float, ...]  # The least value, the inner knots, and the greatest value.
    degree: int

    def __post_init__(self) -> None:
        if not (_rises(self.knots) and len(self.knots) >= 2):
            raise ValueError("a spline's knots do not rise")
        if not (isinstance(self.degree, int) and self.degree >= 1):
            raise ValueError("a spline's degree is not a positive integer")

    @property
    def width(self) -> int:
        return len(self.knots) + self.degree - 2

    @property
    def entries_per_row(self) -> int:
        return self.degree + 1

    def labels(self) -> list[str]:
        """Those of all the basis functions, from the dropped one on."""
        return list(map(str, range(self.width + 1)))

    def encode(self, x: Vector) -> Entries:
        from scipy.interpolate import BSpline  # Slow to import.

        knots = self.knots
        inside = np.clip(x, knots[0], knots[-1])
        # It need not check the bounds, which it would do in Python.
        matrix = BSpline.design_matrix(inside, self._padded, self.degree, extrapolate=True)
        places = matrix.indices.reshape(len(x), self.entries_per_row).astype(np.intp)
        values = matrix.data.reshape(places.shape)
        # At each end only the two outermost functions have a slope.
        below = np.minimum(x - inside, 0.0) * self.degree / (knots[1] - knots[0])
        above = np.maximum(x - inside, 0.0) * self.degree / (knots[-1] - knots[-2])
        values[:, :2] += np.outer(below, [-1, 1])
        values[:, -2:] += np.outer(above, [-1, 1])
        return Entries(np.maximum(places - 1, 0), np.where(places > 0, values, 0.0), self.width)

    def pieces(self, coef: Vector) -> tuple[Vector, Table]:
        """The curve as polynomials: the origin of each, and its coefficients by rising power.

        Piece i holds where i knots are at or below x.
        """
        from scipy.interpolate import BSpline

        spline = BSpline(self._padded, np.append(0.0, coef), self.degree)
        origins = np.array([self.knots[0], *self.knots])
        terms = [spline(origins, power) / math.factorial(power) for power in range(self.degree + 1)]
        powers = np.column_stack(terms)
        powers[[0, -1], 2:] = 0.0
        return origins, powers

    @property
    def _padded(self) -> Vector:
        return np.pad(np.array(self.knots, np.float64), self.degree, "edge")


@final
@dataclass(frozen=True)
class BandEdges:
    """Bands that are closed on the right. Each after the first has an indicator."""

    edges: tuple[float, ...]  # The inner ones. The outer bands have no end.

    entries_per_row = 1

    def __post_init__(self) -> None:
        if not (_rises(self.edges) and self.edges):
            raise ValueError("the edges of some bands do not rise")

    @property
    def width(self) -> int:
        return len(self.edges)

    def labels(self) -> list[str]:
        """Those of all the bands, with enough digits to tell the edges apart."""
        for digits in range(_FEWEST_DIGITS, _ALL_DIGITS + 1):
            texts = [f"{edge:.{digits}g}" for edge in self.edges]
            if len(set(texts)) == len(texts):
                break
        closed = [f"({low}, {high}]" for low, high in zip(["-inf", *texts], texts, strict=False)]
        return [*closed, f"({texts[-1]}, inf)"]

    def band(self, x: Vector) -> Indices:
        return np.searchsorted(self.edges, x, "left")

    def encode(self, x: Vector) -> Entries:
        return Entries.of_codes(self.band(x), self.width)


Basis = SplineBasis | BandEdges


@final
@dataclass(frozen=True)
class Fill:
    """What a missing value becomes. Only a column that had some when fitted has an indicator."""

    value: float | None  # None for a categorical, whose other indicators are then zero.
    has_indicator: bool

    def __post_init__(self) -> None:
        if not (self.value is None or math.isfinite(self.value)):
            raise ValueError("a fill value is not finite")


@final
@dataclass(frozen=True)
class Expansion:
    """A column is first filled, then put in its basis, and then multiplied with others."""

    bases: Mapping[Hashable, Basis] = field(default_factory=dict)
    fills: Mapping[Hashable, Fill] = field(default_factory=dict)
    products: Mapping[Hashable, tuple[Hashable, ...]] = field(default_factory=dict)
    # The least and the greatest value of each numeric column, over which its effect is shown.
    ranges: Mapping[Hashable, tuple[float, float]] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.bases or self.fills or self.products)

    def has_indicator(self, name: Hashable) -> bool:
        return name in self.fills and self.fills[name].has_indicator


def _rises(values: tuple[float, ...]) -> bool:
    return bool(np.isfinite(values).all() and np.all(np.diff(values) > 0))
