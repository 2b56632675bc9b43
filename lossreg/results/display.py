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
        header, *body = summary.cells()
        rows = [_html_row("th", header, sides), *(_html_row("td", row, sides) for row in body)]
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p>{escape(printable(summary.title))}</p>'
            f"<table>{''.join(rows)}</table>"
            f"<p>{'<br>'.join(map(escape, summary.footnote.splitlines()))}</p></div>"
        )


def spread(count: int, needed: int | None = None) -> tuple[list[int], str]:
    """Which of so many rows to show, with row ``needed``, and a footnote if that is not all."""
    shown = np.linspace(0, count - 1, min(count, MOST_ROWS)).round().astype(int).tolist()
    if needed is not None:
        shown = sorted({*shown, needed})
    if len(shown) == count:
        return shown, ""
    return shown, f"{len(shown)} of {count:,} rows. to_frame() has them all."


def listed(items: Sequence[str]) -> str:
    text = ", ".join(items[:_MOST_LISTED])
    more = len(items) - _MOST_LISTED
    return f"{text} and {more:,} more" if more > 0 else text


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def _html_row(tag: str, cells: list[str], sides: list[str]) -> str:
    pairs = zip(cells, sides, strict=True)
    inner = (f'<{tag} style="text-align: {side}">{escape(cell)}</{tag}>' for cell, side in pairs)
    return f"<tr>{''.join(inner)}</tr>"


def _cell(value: Any) -> str:
    if value != value:  # NaN
        return ""
    return printable(f"{value:.6g}" if isinstance(value, float) else str(value), _WIDEST_CELL)
