"""The effects of a model's terms, each against its column in that column's own units."""

import math
from typing import Any, NamedTuple

import numpy as np

from lossreg.arrays import Table, Vector
from lossreg.plotting.axes import (
    GREY,
    Axes,
    as_ratios,
    axes_or_new,
    label_ratios,
    literal,
    new_grid,
)

_MOST_ACROSS = 4
_PANEL_INCHES = (3.2, 2.6)
_MOST_TICKS = 30
_LONGEST_LEVEL = 18
_FITTING_LETTERS = 30  # Labels with more letters in all are turned upright.


class Panel(NamedTuple):
    title: str
    column: str
    x: Vector
    levels: list[str] | None  # For a categorical, their names.
    edges: list[float] | None  # For bands, with the outer ends.
    effects: Table  # A column for each line.
    names: list[str]  # Of the lines.
    if_missing: Vector | None  # For each line, the effect of a missing number.
    log_ratio_factor: float | None  # If given, the effects are drawn as ratios.


def draw_panels(axes: Any, panels: list[Panel], note: str) -> Any:
    """Return an array of Axes, with one for each panel."""
    if axes is None:
        across = min(math.ceil(math.sqrt(len(panels))), _MOST_ACROSS)
        axes = new_grid(len(panels), across, _PANEL_INCHES)
    axes = np.ravel(axes)
    if len(axes) < len(panels):
        raise ValueError(
            f"There are {len(panels)} effects to draw, but ax has {len(axes)} Axes. Pass more, "
            "or name one column."
        )
    for ax, panel in zip(axes, panels, strict=False):
        draw_panel(ax, panel)
    if note:
        axes[0].figure.suptitle(note)
    return axes[: len(panels)]


def draw_panel(ax: Axes | None, panel: Panel) -> Axes:
    """Levels are dots, bands are steps, and numbers are a curve. Ratios have a logarithmic axis."""
    ax = axes_or_new(ax)
    factor = panel.log_ratio_factor

    def heights(effects: Any) -> Any:
        return effects if factor is None else as_ratios(factor * effects)

    lines = [_draw_line(ax, panel, each) for each in heights(panel.effects).T]
    entries = [(line, name) for line, name in zip(lines, panel.names, strict=True) if name]
    if panel.if_missing is not None:
        for line, height in zip(lines, heights(panel.if_missing), strict=True):
            dashed = ax.axhline(height, color=line.get_color(), linestyle=":", linewidth=1)
        entries.append((dashed, "missing"))
    if entries:
        ax.legend(
            [line for line, _ in entries], [literal(x, 30) for _, x in entries], fontsize="small"
        )
    if panel.levels is not None:
        _label_levels(ax, panel.levels)
    ax.set(xlabel=literal(panel.column, 40), title=literal(panel.title, 40))
    ax.set_ylabel("effect" if factor is None else "ratio")
    ax.grid(axis="y", color=GREY, linewidth=0.4)
    if factor is not None:
        ax.set_yscale("log")
        label_ratios(ax.yaxis)
    return ax


def _draw_line(ax: Axes, panel: Panel, heights: Vector) -> Any:
    if panel.levels is not None:
        return ax.plot(heights, "o", markersize=4)[0]
    if panel.edges is not None:
        return ax.plot(panel.edges, np.append(heights, heights[-1]), drawstyle="steps-post")[0]
    return ax.plot(panel.x, heights)[0]


def _label_levels(ax: Axes, levels: list[str]) -> None:
    ticks = range(0, len(levels), math.ceil(len(levels) / _MOST_TICKS))
    names = [literal(levels[k], _LONGEST_LEVEL) for k in ticks]
    is_crowded = len(names) * max(map(len, names)) > _FITTING_LETTERS
    ax.set_xticks(ticks, names, rotation=90 if is_crowded else 0, fontsize="small")
    ax.set_xlim(-0.5, len(levels) - 0.5)
