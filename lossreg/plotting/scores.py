"""A score against ``lam`` or the size of a subset, and the frequencies of selection."""

from typing import Any

import numpy as np

from lossreg.arrays import Vector
from lossreg.plotting.axes import GREY, Axes, axes_or_new, lam_axis, literal

_FEW_POINTS = 40
_BLOWN_UP = 4.0  # Overfitting may raise the error by this many of its gains before it is cut off.


def draw_scores(
    ax: Axes | None,
    x: Any,
    scores: Vector,
    se: Vector | None,
    choices: dict[str, int],
    labels: tuple[str, str],
) -> Axes:
    """``choices`` are positions in ``x``. On a logarithmic axis, 0 stands at the right edge."""
    ax = axes_or_new(ax)
    from_lam = labels[0] == "lam"
    is_log = from_lam and np.count_nonzero(x) > 1
    place = np.where(x > 0, x, x[x > 0].min() / 2) if is_log else x
    scores = np.where(np.isfinite(scores), scores, np.nan)
    (line,) = ax.plot(place, scores, marker="o" if len(x) <= _FEW_POINTS else None, markersize=4)
    colour = line.get_color()
    if se is not None:
        ax.fill_between(place, scores - se, scores + se, color=colour, alpha=0.2, linewidth=0)
        _zoom(ax, scores, np.nan_to_num(se))
    for (name, k), dashes in zip(choices.items(), ["--", ":"], strict=False):
        ax.axvline(place[k], color=colour, linestyle=dashes, label=f"{name}: {x[k]:.4g}")
    if choices:
        ax.legend()
    if from_lam:
        lam_axis(ax, bool(is_log))
    else:
        ax.xaxis.get_major_locator().set_params(integer=True)
    ax.set(xlabel=labels[0], ylabel=literal(labels[1]))
    return ax


def draw_frequencies(
    ax: Axes | None, names: list[str], frequency: Vector, threshold: float
) -> Axes:
    """One bar for each name, from the top down. Those below the threshold are grey."""
    ax = axes_or_new(ax)
    places = np.arange(len(names))
    ax.barh(places, frequency, color=["C0" if each >= threshold else GREY for each in frequency])
    ax.axvline(threshold, color="C0", linestyle="--")
    ax.set_yticks(places, [literal(name, 30) for name in names])
    ax.set(xlim=(0, 1), ylim=(len(names) - 0.4, -0.6), xlabel="selection frequency")
    return ax


def _zoom(ax: Axes, scores: Vector, se: Vector) -> None:
    """The error of a saturated model can be so large that the minimum would not show."""
    best = int(np.nanargmin(scores))
    gain = scores[0] + se[0] - scores[best] + se[best]
    top = scores[best] + _BLOWN_UP * gain
    if gain > 0 and np.nanmax(scores) > top:
        ax.set_ylim(scores[best] - se[best] - gain / 5, top)
