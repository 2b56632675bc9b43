"""Results as short tables, for a terminal and for a notebook."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from html import escape
from typing import Any, NamedTuple

import numpy as np

from lossreg.text import printable

MOST_ROWS = 15
_WIDEST_CELL = 70
_MOST_LISTED = 4


class Summary(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    footnote: str = ""

    def cells(self) -> list[list[str]]:
        return [[_cell(value) for value in row] for row in [self.header, *self.rows]]

    def is_text(self) -> list[bool]:
        return [isinstance(value, str) for value in (self.rows or [self.header])[0]]


class Displayed(ABC):
    @abstractmethod
    def _summary(self) -> Summary: ...

    def __repr__(self) -> str:
        summary = self._summary()
        cells = summary.cells()
        formats = [
            f"{'<' if is_text else '>'}{max(map(len, column))}"
            for is_text, column in zip(summary.is_text(), zip(*cells, strict=True), strict=True)
        ]
        lines = ["  " + "  ".join(map(format, row, formats)).rstrip() for row in cells]
        notes = [f"  {line}" for line in summary.footnote.splitlines()]
        return "\n".join([printable(summary.title), *lines, *notes]).rstrip()

    def _repr_html_(self) -> str:
        """The classes keep a notebook from reading dollar signs in a name as mathematics."""
        summary = self._summary()
        sides = ["left" if is_text else "right" for is_text in summary.is_text()]
        rows = [
            "".join(
                f'<{tag} style="text-align: {side}">{escape(cell)}</{tag}>'
                for side, cell in zip(sides, row, strict=True)
            )
            for k, row in enumerate(summary.cells())
            for tag in ["td" if k else "th"]
        ]
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p>{escape(printable(summary.title))}</p>'
            f"<table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>"
            f"<p>{escape(summary.footnote)}</p></div>"
        )


def spread(count: int, needed: int | None = None) -> tuple[list[int], str]:
    """Which of so many rows to show, with row ``needed``, and a footnote if that is not all."""
    shown = np.linspace(0, count - 1, min(count, MOST_ROWS)).round().astype(int).tolist()
    shown = sorted({*shown, needed} - {None})
    return shown, f"{len(shown)} of {count:,} rows. to_frame() has them all." * (len(shown) < count)


def listed(items: Sequence[str]) -> str:
    more = len(items) - _MOST_LISTED
    return ", ".join(items[:_MOST_LISTED]) + f" and {more:,} more" * (more > 0)


def _cell(value: Any) -> str:
    if value != value:  # NaN
        return ""
    return printable(f"{value:.6g}" if isinstance(value, float) else str(value), _WIDEST_CELL)
