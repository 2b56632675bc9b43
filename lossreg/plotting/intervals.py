"""Estimates with their confidence intervals, one below the other."""

import numpy as np

from lossreg.arrays import Vector
from lossreg.plotting.axes import GREY, Axes, axes_or_new, label_ratios, literal

_WIDEST_RATIO = 1e30  # A logarithmic axis fails near the ends of the floating-point range.


def draw_intervals(
    ax: Axes | None,
    names: list[str],
    estimates: Vector,
    lower: Vector,
    upper: Vector,
    caption: str,
    is_ratio: bool,
) -> Axes:
    """A line marks no effect. Ratios are on a logarithmic axis. An interval of NaN is left out."""
    ax = axes_or_new(ax)
    places = np.arange(len(names))
    if is_ratio:
        estimates, lower, upper = np.clip(
            [estimates, lower, upper], 1 / _WIDEST_RATIO, _WIDEST_RATIO
        )
        ax.set_xscale("log")
    ax.axvline(1.0 if is_ratio else 0.0, color=GREY, linewidth=1)
    (dots,) = ax.plot(estimates, places, "o", markersize=4)
    known = ~np.isnan(lower)
    ax.hlines(places[known], lower[known], upper[known], color=dots.get_color())
    ax.set_yticks(places, [literal(name, 30) for name in names])
    ax.set(ylim=(len(names) - 0.4, -0.6), xlabel=caption)
    if is_ratio:
        label_ratios(ax.xaxis)
    return ax
