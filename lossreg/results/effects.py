"""Each term's part of the fitted values, as a table and as a picture."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from itertools import product
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray

from lossreg.arrays import Table
from lossreg.data.columns import Columns, label
from lossreg.data.encoding import column_entries
from lossreg.data.expansion import BandEdges, Entries
from lossreg.data.matching import MISSING, level_codes
from lossreg.data.numbers import as_array, as_reals, as_series
from lossreg.data.spelling import is_blank
from lossreg.plotting.effects import Panel, draw_panel, draw_panels
from lossreg.results.storage import Response
from lossreg.results.tables import to_frame, unused

_CURVE_POINTS = 101
_SECTIONS = 3  # An interaction is drawn at so many values of each further numeric column.
_MOST_LINES = 10
_MOST_PANELS = 24
_WITHOUT_RANGE = (0.0, 1.0)  # It shows the effect of one unit.


class _Points(NamedTuple):
    """Some values of one column of X."""

    shown: list[Any]  # As the user knows them.
    x: NDArray[Any]  # Numbers, or the codes of levels.

    def take(self, index: Sequence[int]) -> "_Points":
        return _Points([self.shown[k] for k in index], self.x[list(index)])


@dataclass(frozen=True, eq=False)
class Effects:
    """``ranges`` are those of numeric columns, where the model keeps none of its own."""

    coef: Table
    columns: Columns
    response: Response
    ranges: Mapping[Hashable, tuple[float, float]] = field(default_factory=dict)

    def frame(self, name: Hashable, values: Any) -> Any:
        parents = self._parents(name)
        if values is None:
            points = _crossed([self._usual(parent, _CURVE_POINTS) for parent in parents])
        elif len(parents) == 1:
            points = [self._given(name, values)]
        else:
            points = self._given_together(name, values)
        effects = self._at(name, points)
        outputs = list(map(str, self.response.outputs))
        rows = np.repeat(np.arange(len(effects)), effects.shape[1]).tolist()
        shown = [_as_column(each.take(rows).shown) for each in points]
        table: dict[Hashable, Any] = {"value": shown[0]}
        if len(parents) > 1:
            table["value"] = [":".join(map(_text, each)) for each in zip(*shown, strict=True)]
            taken = ["value", "output", "effect", "ratio"]
            table |= {unused(label(x), taken): each for x, each in zip(parents, shown, strict=True)}
        if outputs:
            table["output"] = outputs * len(effects)
        table["effect"] = effects.ravel()
        if self._log_ratio_factor is not None:
            table["ratio"] = self._ratios(effects).ravel()
        return to_frame(table, self.columns)

    def plot(self, name: Hashable | None, ax: Any) -> Any:
        if name is not None:
            return draw_panel(ax, self._panel(name))
        selected = self.selected_terms()
        if not selected:
            raise ValueError("No column is selected, so there is no effect to draw.")
        panels = list(map(self._panel, selected))
        heights = np.array([np.ptp(each.effects, axis=0).max() for each in panels])
        shown = np.sort(np.argsort(-heights, kind="stable")[:_MOST_PANELS])
        note = ""
        if len(shown) < len(panels):
            note = f"The {len(shown)} widest effects of {len(panels):,}"
        return draw_panels(ax, [panels[k] for k in shown], note)

    def selected_terms(self) -> Sequence[Hashable]:
        used = np.flatnonzero(self.coef.reshape(len(self.coef), -1).any(axis=1))
        return self.columns.behind(used).sources

    def _panel(self, name: Hashable) -> Panel:
        """One of its columns is on the axis. There is a line for each level of the others."""
        parents = self._parents(name)
        along = max(
            parents, key=lambda x: math.inf if self._is_curve(x) else self.columns.width_of(x)
        )
        axis = self._usual(along, _CURVE_POINTS)
        others = [x for x in parents if x != along]
        levels = _crossed([self._usual(x, _SECTIONS) for x in others])
        lines = []
        names = []
        for k in range(min(len(levels[0].x), _MOST_LINES) if others else 1):
            fixed = {
                x: each.take([k] * len(axis.x)) for x, each in zip(others, levels, strict=True)
            }
            lines.append(self._at(name, [fixed.get(x, axis) for x in parents]))
            parts = [f"{label(x)} = {_text(each.shown[0])}" for x, each in fixed.items()]
            if self.response.outputs:
                names += [", ".join([*parts, str(output)]) for output in self.response.outputs]
            else:
                names.append(", ".join(parts))
        if_missing = None
        if (
            not others
            and name not in self.columns.levels
            and self.columns.expansion.has_indicator(name)
        ):
            if_missing = self._at(name, [self._given(name, [None])])[0]
        basis = self.columns.expansion.bases.get(along)
        is_levels = along in self.columns.levels
        return Panel(
            title=label(name) if others else "",
            column=label(along),
            x=axis.x,
            levels=list(map(_text, axis.shown)) if is_levels else None,
            edges=self._with_ends(along, basis) if isinstance(basis, BandEdges) else None,
            effects=np.hstack(lines),
            names=names,
            if_missing=if_missing,
            log_ratio_factor=self._log_ratio_factor,
        )

    def _at(self, name: Hashable, points: list[_Points]) -> Table:
        """A row for each point, and a column for each output."""
        pairs = zip(self.columns.parents(name), points, strict=True)
        entries = reduce(Entries.times, (column_entries(self.columns, x, at.x) for x, at in pairs))
        coef = self.coef.reshape(len(self.coef), -1)[self.columns.positions(name, "effect")]
        return entries @ coef + 0.0

    def _usual(self, name: Hashable, count: int) -> _Points:
        """Its levels, its bands, or so many numbers across its range."""
        expansion = self.columns.expansion
        if name in self.columns.levels:
            levels = self.columns.levels[name]
            codes = [k for k, level in enumerate(levels.declared) if level in levels.seen]
            shown = [levels.declared[k] for k in codes]
            if expansion.has_indicator(name):
                return _Points([*shown, None], np.array([*codes, MISSING]))
            return _Points(shown, np.array(codes, np.intp))
        basis = expansion.bases.get(name)
        if isinstance(basis, BandEdges):
            return _Points(basis.labels(), np.append(basis.edges, np.inf))
        x = np.unique(np.linspace(*self._range(name), count))
        return _Points(x.tolist(), x)

    def _given(self, name: Hashable, values: Any) -> _Points:
        series = as_series(values)
        array = as_array(values if series is None else series.to_list(), "values")
        if array.ndim > 1:
            raise ValueError(f"values must be one-dimensional, but has shape {array.shape}.")
        shown = np.atleast_1d(array).tolist()
        is_missing = np.array(list(map(_is_missing, shown)), bool)
        expansion = self.columns.expansion
        can_miss = (
            expansion.has_indicator(name)
            if name in self.columns.levels
            else name in expansion.fills
        )
        if is_missing.any() and not can_miss:
            raise ValueError(f"values has a missing value, which has no effect in column {name!r}.")
        present = [value for value, gone in zip(shown, is_missing, strict=True) if not gone]
        what = f"For column {name!r}, values"
        x: NDArray[Any]
        if name in self.columns.levels:
            x = np.full(len(shown), MISSING)
            x[~is_missing] = level_codes(present, self.columns.levels[name], what, None)
        else:
            x = np.full(len(shown), np.nan)
            x[~is_missing] = as_reals(np.array(present, object), what)
            if np.isinf(x).any():
                raise ValueError(f"{what} has an infinite value.")
        return _Points(shown, x)

    def _given_together(self, name: Hashable, values: Any) -> list[_Points]:
        parents = self.columns.parents(name)
        frame = nw.from_native(values, pass_through=True)
        given: Any = frame.to_dict() if isinstance(frame, nw.DataFrame) else values
        if isinstance(given, Mapping) and all(parent in given for parent in parents):
            points = [self._given(parent, given[parent]) for parent in parents]
            if len({len(each.x) for each in points}) == 1:
                return points
        raise ValueError(
            f"For the interaction {name!r}, values must be a frame, or a mapping with equally many "
            f"values for each of {', '.join(map(repr, parents))}."
        )

    def _parents(self, name: Hashable) -> Sequence[Hashable]:
        self.columns.require_term(name, "effect")
        return self.columns.parents(name)

    def _is_curve(self, name: Hashable) -> bool:
        return not self.columns.has_levels(name)

    def _range(self, name: Hashable) -> tuple[float, float]:
        return self.columns.expansion.ranges.get(name) or self.ranges.get(name, _WITHOUT_RANGE)

    def _with_ends(self, name: Hashable, bands: BandEdges) -> list[float]:
        """The outer bands are drawn to the ends of the data, and never without width."""
        low, high = self._range(name)
        margin = (high - low) / 50
        first, last = bands.edges[0], bands.edges[-1]
        return [min(low, first - margin), *bands.edges, max(high, last + margin)]

    @property
    def _log_ratio_factor(self) -> float | None:
        """The log of the ratio of rates, hazards or odds is this multiple of an effect."""
        return 1.0 if self.response.link in ("log", "logit") else self.response.log_odds_factor

    def _ratios(self, effects: Table) -> Table:
        assert self._log_ratio_factor is not None
        with np.errstate(over="ignore"):
            return np.exp(self._log_ratio_factor * effects)


def _crossed(points: list[_Points]) -> list[_Points]:
    """Every combination of the columns' values."""
    combinations = list(product(*(range(len(each.x)) for each in points)))
    return [each.take([row[k] for row in combinations]) for k, each in enumerate(points)]


def _is_missing(value: Any) -> bool:
    pandas = nw.dependencies.get_pandas()
    if value is None or (pandas is not None and value is pandas.NA):
        return True
    return is_blank(value) or bool(value != value)


def _as_column(values: list[Any]) -> list[Any]:
    """A column of a frame has one type, so mixed levels are given as text."""
    kinds = {type(value) for value in values if value is not None}
    if len(kinds) <= 1 or kinds == {int, float}:
        return values
    return [None if value is None else str(value) for value in values]


def _text(value: Any) -> str:
    if _is_missing(value):
        return "missing"
    return f"{value:.6g}" if isinstance(value, float) else str(value)
