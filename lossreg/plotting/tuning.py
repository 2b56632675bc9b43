"""Several curves of held-out error against ``lam``."""

import numpy as np

from lossreg.arrays import Vector
from lossreg.plotting.axes import GREY, Axes, axes_or_new, lam_axis, literal

_MOST_NAMED = 10  # There are so many colours.
_BLOWN_UP = 4.0  # Overfitting may raise the error by this many of its gains before it is cut off.


def draw_curves(
    ax: Axes | None,
    curves: list[tuple[Vector, Vector, Vector]],
    names: list[str],
    best: int,
    score: str,
) -> Axes:
    """A curve is its ``lambdas``, its errors and their standard errors. A dot marks its least.

    Of many curves, only the lowest have a colour and a name. 0 stands at the right edge.
    """
    ax = axes_or_new(ax)
    positive = np.concatenate([lambdas[lambdas > 0] for lambdas, _, _ in curves])
    edge = positive.min(initial=1.0) / 2
    named = np.argsort([mean.min() for _, mean, _ in curves], kind="stable")[:_MOST_NAMED]
    for k, (lambdas, mean, se) in enumerate(curves):
        places = np.where(lambdas > 0, lambdas, edge)
        errors = np.where(np.isfinite(mean), mean, np.nan)
        style = {"label": " " + literal(names[k])} if k in named else {"color": GREY, "zorder": 1}
        (line,) = ax.plot(places, errors, marker="o", markevery=[int(mean.argmin())], **style)
        if k == best:
            colour = line.get_color()
            ax.fill_between(places, errors - se, errors + se, color=colour, alpha=0.2, linewidth=0)
    _zoom(ax, *curves[best][1:])
    lam_axis(ax, True)
    ax.set(ylabel=literal(score))
    ax.legend()
    return ax


def _zoom(ax: Axes, mean: Vector, se: Vector) -> None:
    """The error of a saturated model can be so large that the minima would not show."""
    best = int(mean.argmin())
    margin = float(np.nan_to_num(se[best]))
    gain = mean[0] - mean[best] + 2 * margin
    top = mean[best] + _BLOWN_UP * gain
    if gain > 0 and ax.get_ylim()[1] > top:
        ax.set_ylim(mean[best] - margin - gain / 5, top)
