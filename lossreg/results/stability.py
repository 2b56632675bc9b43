"""How often each column is selected on random halves of the rows."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, final

import numpy as np

from lossreg.arrays import Indices, Vector
from lossreg.data.columns import Columns
from lossreg.plotting.axes import Axes
from lossreg.plotting.scores import draw_frequencies
from lossreg.results.display import MOST_ROWS, Displayed, Summary
from lossreg.results.tables import label, to_frame

_MOST_BARS = 30


@final
@dataclass(frozen=True, eq=False, repr=False)
class Stability(Displayed):
    """The result of stability selection (Meinshausen and Bühlmann, 2010).

    Attributes:
        frequency: For each coefficient, the share of the half-samples that selected it.
        expected_false: Their bound on the expected number of noise columns in ``selected``:
            ``max_size**2 / ((2 * threshold - 1) * p)``, for p penalized columns.
    """

    frequency: Vector
    expected_false: float
    _threshold: float = field(repr=False)
    _columns: Columns = field(repr=False)
    _title: str = field(repr=False)

    @property
    def selected(self) -> list[Hashable]:
        """The columns whose frequency reaches the threshold."""
        names = self._columns.names
        return [names[j] for j in np.flatnonzero(self.frequency >= self._threshold).tolist()]

    def plot(self, ax: Axes | None = None) -> Axes:
        """The highest frequencies, and the threshold."""
        shown = self._highest(_MOST_BARS)
        return draw_frequencies(ax, self._labels(shown), self.frequency[shown], self._threshold)

    def to_frame(self) -> Any:
        """One row for each coefficient: ``name``, ``frequency`` and ``selected``."""
        table = {
            "name": list(map(label, self._columns.names)),
            "frequency": self.frequency.copy(),
            "selected": self.frequency >= self._threshold,
        }
        return to_frame(table, self._columns)

    def _summary(self) -> Summary:
        shown = self._highest(MOST_ROWS)
        rows = list(zip(self._labels(shown), self.frequency[shown], strict=True))
        footnote = (
            f"{len(self.selected):,} of {len(self.frequency):,} columns reach {self._threshold:g}. "
            f"At most {self.expected_false:.3g} of them are expected to be noise."
        )
        return Summary(self._title, ["name", "frequency"], rows, footnote)

    def _highest(self, count: int) -> Indices:
        return np.argsort(-self.frequency, kind="stable")[:count]

    def _labels(self, index: Indices) -> list[str]:
        return [label(self._columns.names[j]) for j in index.tolist()]
