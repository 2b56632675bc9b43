"""What all plots share."""

import math
from typing import Any, TypeAlias

import numpy as np

from lossreg.text import printable

Axes: TypeAlias = Any  # A matplotlib.axes.Axes.

GREY = "0.72"
_WIDEST_LOG_RATIO = 70.0  # A logarithmic axis fails near the ends of the floating-point range.


def axes_or_new(ax: Axes | None) -> Axes:
    return _pyplot().subplots(layout="constrained")[1] if ax is None else ax


def new_grid(count: int, across: int, inches: tuple[float, float]) -> list[Axes]:
    """So many Axes of this size on a new figure, in rows."""
    down = math.ceil(count / across)
    size = across * inches[0], down * inches[1]
    figure = _pyplot().figure(figsize=size, layout="constrained")
    return [figure.add_subplot(down, across, k + 1) for k in range(count)]


def literal(text: str, limit: int = 60) -> str:
    """Text that matplotlib shows as it is, in a legend too, and never reads as mathematics."""
    return printable(text, limit).replace("$", r"\$")


def lam_axis(ax: Axes, is_log: bool) -> None:
    """``lam`` falls from left to right, so that in every plot the models grow that way."""
    ax.set(xscale="log" if is_log else "linear", xlabel="lam")
    ax.xaxis.set_inverted(True)


def as_ratios(logs: Any) -> Any:
    return np.exp(np.clip(logs, -_WIDEST_LOG_RATIO, _WIDEST_LOG_RATIO))


def label_ratios(axis: Any) -> None:
    """Label a logarithmic axis in plain numbers. Within a decade, powers of ten are too few."""
    from matplotlib import ticker

    low, high = axis.get_view_interval()
    if high / low < 10:
        axis.set_major_locator(ticker.MaxNLocator("auto", steps=[1, 2, 5, 10]))
    elif high / low < 1000:
        axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_locator(ticker.NullLocator())


def _pyplot() -> Any:
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError("plot() needs matplotlib: pip install 'lossreg[plot]'") from error
    return pyplot
