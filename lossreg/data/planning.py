"""From the expansions that an objective asks for to their knots, edges and fill values.

Those come from all the rows of X, once, whatever their weights.
"""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from lossreg.arrays import Vector
from lossreg.data.columns import Columns, label
from lossreg.data.expansion import BandEdges, Basis, Expansion, Fill, SplineBasis
from lossreg.data.values import Values
from lossreg.errors import warn
from lossreg.memory import require_memory

# From a column's values that are not missing, and its description for messages, to its basis.
BasisMaker = Callable[[Vector, str], Basis]

_BYTES_PER_COLUMN = 400  # Its name, and what a solver keeps for it.
_BYTES_PER_ENTRY = 32  # The entry, and its copies in a fit.


@dataclass(frozen=True, eq=False)
class Plan:
    bases: Mapping[Hashable, BasisMaker]
    imputed: Sequence[Hashable]
    imputes_all: bool
    products: Sequence[tuple[Hashable, ...]]
    has_all_pairs: bool

    @property
    def imputes_any(self) -> bool:
        return self.imputes_all or bool(self.imputed)

    def require_known(self, columns: Columns) -> None:
        in_products = [name for product in self.products for name in product]
        for name in [*self.bases, *self.imputed, *in_products]:
            columns.positions(name, "expand")

    def filled(self, names: Sequence[Hashable]) -> Sequence[Hashable]:
        return names if self.imputes_all else self.imputed

    def applied(self, columns: Columns, values: Values) -> Columns:
        """``columns`` are those of X, with their levels."""
        numeric = [name for name in columns.sources if name not in columns.levels]
        bases = {name: self._basis(name, columns, values) for name in self.bases}
        fills = {
            name: Fill(None if name in columns.levels else values.median(name), name in values.gaps)
            for name in self.filled(columns.sources)
        }
        expansion = Expansion(bases, fills, ranges=values.ranges(numeric))
        main_effects = replace(columns, expansion=expansion)
        self._require_memory(main_effects, values.n)
        products = self._named_products(columns.sources)
        expansion = replace(expansion, products=products)
        return replace(columns, sources=(*columns.sources, *products), expansion=expansion)

    def _basis(self, name: Hashable, columns: Columns, values: Values) -> Basis:
        if name in columns.levels:
            raise ValueError(
                f"Column {name!r} of X is text or categorical, but Spline and Bands need numbers. "
                "Its levels have a coefficient each already."
            )
        x = values.numbers(name)
        return self.bases[name](x[~np.isnan(x)], f"column {name!r}")

    def _named_products(self, names: Sequence[Hashable]) -> dict[Hashable, tuple[Hashable, ...]]:
        distinct: dict[frozenset[Hashable], tuple[Hashable, ...]] = {}
        for parents in [*self.products, *(combinations(names, 2) if self.has_all_pairs else ())]:
            distinct.setdefault(frozenset(parents), parents)
        products: dict[Hashable, tuple[Hashable, ...]] = {}
        taken = set(names)
        for parents in distinct.values():
            name = ":".join(map(label, parents))
            if name in taken:
                raise ValueError(f"With its interactions, X has two columns {name!r}. Rename one.")
            taken.add(name)
            products[name] = parents
        return products

    def _require_memory(self, main_effects: Columns, n: int) -> None:
        """By counting, before any product is even named."""
        names = main_effects.sources
        width = self._total({name: float(main_effects.width_of(name)) for name in names})
        if not (self.products or self.has_all_pairs):  # X may be sparse in the other columns.
            names = list(self.bases)
        entries = self._total({name: float(main_effects.entries_per_row(name)) for name in names})
        require_memory(
            _BYTES_PER_COLUMN * width + _BYTES_PER_ENTRY * n * entries,
            f"Expanding the {n:,} rows of X to {width:,.0f} columns",
            "Name fewer interactions, or give their columns fewer levels, bands or knots.",
        )

    def _total(self, sizes: dict[Hashable, float]) -> float:
        """The sum of a size over the terms, where that of a product is the product."""
        own = sum(sizes.values())
        total = own + sum(math.prod(sizes[name] for name in each) for each in self.products)
        if self.has_all_pairs:
            total += (own**2 - sum(size**2 for size in sizes.values())) / 2
        return total


def spline_on_quantiles(df: int, degree: int, x: Vector, what: str) -> SplineBasis:
    """Where ties would make knots meet, they are the quantiles of the distinct values."""
    distinct = np.unique(x)
    if len(distinct) <= df:
        raise ValueError(
            f"A Spline with df={df} needs at least {df + 1} distinct values, but {what} has "
            f"{len(distinct)}. Lower df and degree, or make the column categorical."
        )
    shares = np.linspace(0, 1, df - degree + 2)
    knots = np.quantile(x, shares)
    if not np.all(np.diff(knots) > 0):
        knots = np.quantile(distinct, shares)
    return SplineBasis(tuple(knots.tolist()), degree)


def spline_on_knots(knots: tuple[float, ...], degree: int, x: Vector, what: str) -> SplineBasis:
    distinct = np.unique(x).tolist()
    if len(distinct) <= degree:
        raise ValueError(
            f"A Spline of degree {degree} needs at least {degree + 1} distinct values, but {what} "
            f"has {len(distinct)}. Lower the degree, or make the column categorical."
        )
    outside = [knot for knot in knots if not distinct[0] < knot < distinct[-1]]
    if outside:
        raise ValueError(
            f"A Spline's knots must lie strictly inside the range of {what}, which is "
            f"{distinct[0]:g} to {distinct[-1]:g}, but one is {outside[0]:g}."
        )
    return SplineBasis((distinct[0], *knots, distinct[-1]), degree)


def bands_on_quantiles(count: int, x: Vector, what: str) -> BandEdges:
    """Where values are tied there are fewer bands, so that none is empty."""
    distinct = np.unique(x)
    if len(distinct) < 2:
        raise ValueError(f"Bands need at least 2 distinct values, but {what} has only one.")
    edges = np.quantile(x, np.linspace(0, 1, min(count, len(x)) + 1)[1:-1])
    reached, first = np.unique(np.searchsorted(distinct, edges, "right"), return_index=True)
    edges = edges[first[reached < len(distinct)]]
    if len(edges) == 0:  # Nearly all rows have the greatest value.
        edges = distinct[-2:-1]
    return BandEdges(tuple(edges.tolist()))


def bands_on_edges(edges: tuple[float, ...], x: Vector, what: str) -> BandEdges:
    bands = BandEdges(edges)
    counts = np.bincount(bands.band(x), minlength=len(edges) + 1)
    if not counts.all():
        warn(
            f"No row is in the band {bands.labels()[counts.argmin()]} of {what}, so only the "
            "penalty and the constraints decide its effect. Remove that edge."
        )
    return bands
