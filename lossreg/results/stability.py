"""How often each column is selected on random halves of the rows."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, final

import numpy as np

from lossreg.arrays import Indices, Mask, Vector
from lossreg.data.columns import Columns
from lossreg.plotting.axes import Axes
from lossreg.plotting.scores import draw_frequencies
from lossreg.results.display import MOST_ROWS, Displayed, Summary, listed
from lossreg.results.tables import label, to_frame

_MOST_BARS = 30


@final
@dataclass(frozen=True, eq=False, repr=False)
class Stability(Displayed):
    """The result of stability selection (Meinshausen and Bühlmann, 2010).

    Attributes:
        frequency: For each column, the share of the half-samples that selected it.
        expected_false: Their bound on the expected number of noise columns in ``selected``:
            ``max_size**2 / ((2 * threshold - 1) * p)``, for p penalized columns. With
            ``GroupLasso``, all three count groups.
    """

    frequency: Vector
    expected_false: float
    _is_unpenalized: Mask = field(repr=False)
    _threshold: float = field(repr=False)
    _columns: Columns = field(repr=False)
    _title: str = field(repr=False)

    @property
    def selected(self) -> list[Hashable]:
        """The penalized columns whose frequency reaches the threshold."""
        names = self._columns.names
        return [names[j] for j in np.flatnonzero(self._is_selected).tolist()]

    def plot(self, ax: Axes | None = None) -> Axes:
        """The highest frequencies of penalized columns, and the threshold."""
        shown = self._highest(_MOST_BARS)
        return draw_frequencies(ax, self._labels(shown), self.frequency[shown], self._threshold)

    def to_frame(self) -> Any:
        """One row for each column: ``name``, ``frequency``, ``selected`` and ``unpenalized``."""
        table = {
            "name": list(map(label, self._columns.names)),
            "frequency": self.frequency.copy(),
            "selected": self._is_selected,
            "unpenalized": self._is_unpenalized.copy(),
        }
        return to_frame(table, self._columns)

    def _summary(self) -> Summary:
        shown = self._highest(MOST_ROWS)
        rows = list(zip(self._labels(shown), self.frequency[shown], strict=True))
        unpenalized = self._labels(np.flatnonzero(self._is_unpenalized))
        count = len(self.frequency) - len(unpenalized)
        notes = [
            f"{len(self.selected):,} of {count:,} penalized columns reach {self._threshold:g}. "
            f"On average, this rule makes at most {self.expected_false:.3g} false selections."
        ]
        if unpenalized:
            notes.append(
                f"Unpenalized, and so in every model and no finding: {listed(unpenalized)}."
            )
        return Summary(self._title, ["name", "frequency"], rows, "\n".join(notes))

    @property
    def _is_selected(self) -> Mask:
        return (self.frequency >= self._threshold) & ~self._is_unpenalized

    def _highest(self, count: int) -> Indices:
        order = np.argsort(-self.frequency, kind="stable")
        return order[~self._is_unpenalized[order]][:count]

    def _labels(self, index: Indices) -> list[str]:
        return [label(self._columns.names[j]) for j in index.tolist()]
