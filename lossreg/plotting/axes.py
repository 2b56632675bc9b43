"""What all plots share."""

from typing import Any, TypeAlias

from lossreg.text import printable

Axes: TypeAlias = Any  # A matplotlib.axes.Axes.

GREY = "0.72"


def axes_or_new(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError("plot() needs matplotlib: pip install 'lossreg[plot]'") from error
    return pyplot.subplots(layout="constrained")[1]


def literal(text: str, limit: int = 60) -> str:
    """Text that matplotlib shows as it is, in a legend too, and never reads as mathematics."""
    return printable(text, limit).replace("$", r"\$")


def lam_axis(ax: Axes, is_log: bool) -> None:
    """``lam`` falls from left to right, so that in every plot the models grow that way."""
    ax.set(xscale="log" if is_log else "linear", xlabel="lam")
    ax.xaxis.set_inverted(True)
