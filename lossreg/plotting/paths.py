"""Coefficient paths."""

from typing import NamedTuple

import numpy as np

from lossreg.arrays import Mask, Table, Vector
from lossreg.plotting.axes import GREY, Axes, axes_or_new, lam_axis, literal

_NAMED = 10  # As many as there are colours.
_LONGEST_NAME = 24
_FEW_KNOTS = 40  # More are marked along the edge only.
_LINE_HEIGHT = 11.0  # In points.


class Outline(NamedTuple):
    x: Vector
    coefs: Table  # One row for each x.
    names: list[str]
    importances: Vector  # Each column's average share of the movement of the fit.
    jumps: Mask  # For each step from one x to the next.
    knots: Vector
    against: str
    title: str
    is_standardized: bool


def draw_path(ax: Axes | None, path: Outline) -> Axes:
    """The columns that move the fit most have a colour and a name. The others are grey."""
    ax = axes_or_new(ax)
    order = np.argsort(-path.importances, kind="stable")
    named = np.sort(order[:_NAMED])
    others = order[_NAMED:]
    if len(others):
        _draw_crowd(ax, path, path.coefs[:, others])
    ax.axhline(0.0, color="black", linewidth=0.6, zorder=1.5)
    lines = [_draw_curve(ax, path, j) for j in named.tolist()]
    few = len(path.knots) <= _FEW_KNOTS
    style = {"colors": GREY, "linewidth": 0.5, "zorder": 0, "transform": ax.get_xaxis_transform()}
    ax.vlines(path.knots, 0.0 if few else 0.975, 1.0, **style)
    if path.against == "norm":
        ax.set_xlabel("norm")
    else:
        lam_axis(ax, path.against == "log_lam")
    ylabel = "standardized coefficient" if path.is_standardized else "coefficient"
    ax.set(ylabel=ylabel, title=literal(path.title))
    ax.margins(x=0.02)
    _name_curves(ax, lines, path.x[-1], path.coefs[-1, named])
    return ax


def _solid(path: Outline, coefs: Table) -> tuple[Vector, Table]:
    """With a gap at each jump."""
    gaps = np.flatnonzero(path.jumps) + 1
    return np.insert(path.x, gaps, np.nan), np.insert(coefs, gaps, np.nan, axis=0)


def _draw_curve(ax: Axes, path: Outline, j: int) -> object:
    coef = path.coefs[:, j]
    before = np.flatnonzero(path.jumps)
    marker = "o" if len(path.x) == 1 or (path.against == "norm" and len(before)) else None
    name = literal(path.names[j], _LONGEST_NAME)
    (line,) = ax.plot(*_solid(path, coef), label=name, marker=marker, markersize=3)
    if len(before):
        x, y = (
            np.column_stack([v[before], v[before + 1], np.nan * before]) for v in (path.x, coef)
        )
        ax.plot(x.ravel(), y.ravel(), ":", color=line.get_color(), linewidth=1.0)
    return line


def _draw_crowd(ax: Axes, path: Outline, coefs: Table) -> None:
    from matplotlib.collections import LineCollection

    x, coefs = _solid(path, coefs)
    curves = np.stack(np.broadcast_arrays(x, coefs.T), axis=-1)
    crowd = LineCollection(list(curves), colors=GREY, linewidths=0.5, zorder=1, rasterized=True)
    ax.add_collection(crowd)


def _name_curves(ax: Axes, lines: list[Axes], x: float, ends: Vector) -> None:
    """Beside the right edge, as near to each curve's end as the others' names allow."""
    from scipy.optimize import isotonic_regression

    if not lines:
        return
    low, high = ax.get_ylim()
    order = np.argsort(ends)
    spacing = min(_LINE_HEIGHT / (ax.bbox.height * 72 / ax.figure.dpi), 1 / len(lines))
    stack = spacing * np.arange(len(lines))
    base = isotonic_regression((ends[order] - low) / (high - low) - stack).x
    for k, height in zip(order, np.clip(base, 0.0, 1.0 - stack[-1]) + stack, strict=True):
        colour = lines[k].get_color()
        leader = {"arrowstyle": "-", "color": colour, "linewidth": 0.5, "relpos": (0, 0.5)}
        ax.annotate(
            lines[k].get_label(),
            (x, ends[k]),
            (1.03, height),
            textcoords="axes fraction",
            color=colour,
            fontsize="small",
            verticalalignment="center",
            arrowprops=leader,
        )
