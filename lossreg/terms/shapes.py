"""Pictures of a loss and of a penalty, without data."""

import numpy as np

from lossreg.arrays import Vector
from lossreg.data.columns import Columns
from lossreg.model.joint import JointLoss
from lossreg.model.losses import PiecewiseLoss, RowLoss
from lossreg.model.regularizer import Regularizer
from lossreg.plotting.axes import GREY, Axes, axes_or_new, literal
from lossreg.results.tables import label
from lossreg.roots import root

_STEPS = 601
_REFERENCE = "reference"
_ANGLES = 240  # A multiple of 8, so that the axes and the diagonals are among them.
_FARTHEST = 1e12  # A ball that reaches this far has no end.
_RADIUS_ACCURACY = 1e-10
_OPEN = 3.0  # A side on which the ball has no end is cut off at this many of its least radii.


def plot_loss(ax: Axes | None, loss: RowLoss, factor: float, is_margin: bool, name: str) -> Axes:
    """Against the margin, the residual, or else the fitted value where y is 1."""
    if isinstance(loss, JointLoss):
        raise ValueError(
            f"{name} depends on several fitted values at once, so it has no one shape."
        )
    y = np.ones(_STEPS)
    loss = loss.on_targets(y)
    if loss.is_estimated:
        raise ValueError(f"{name} has no one shape until its parameter is given.")
    is_residual = loss.in_unit(1.0) is not None
    reach = 3.0
    if is_residual and isinstance(loss, PiecewiseLoss):
        reach *= np.abs(loss.pieces(np.zeros(1)).breaks).max(initial=0.0) or 1.0
    x = np.linspace(-reach, reach, _STEPS)
    values = loss.row_values(np.zeros(_STEPS), -x) if is_residual else loss.row_values(y, x)
    ax = axes_or_new(ax)
    ax.plot(x, factor * values, label=literal(name))
    other = "residual y - f" if is_residual else "fitted value f, where y = 1"
    ax.set(xlabel="margin y f" if is_margin else other, ylabel="loss")
    if is_margin and all(line.get_gid() != _REFERENCE for line in ax.lines):
        style = {"color": GREY, "linewidth": 1, "gid": _REFERENCE, "zorder": 1}
        ax.plot(x, np.where(x < 0, 1.0, 0.0), label="0-1 loss", **style)
        ax.plot(x, (1 - x) ** 2, ":", label="squared error", **style)
    if is_margin:  # The exponential loss would flatten all others.
        ax.set_ylim(-0.1 * factor, 4 * factor)
    ax.legend()
    return ax


def plot_penalty(
    ax: Axes | None, penalty: Regularizer, is_count: bool, columns: Columns, name: str
) -> Axes:
    """Where the penalty is 1, in the first two coefficients. For a count, that is on the axes."""
    if len(columns) < 2:
        raise ValueError(f"{name} is for one column, and a ball needs two.")
    if is_count and penalty.covered.any():
        raise ValueError(f"{name} mixes L0() with a convex penalty. Plot them one by one.")
    if is_count:
        x, y = np.array([[-1, 1, np.nan, 0, 0], [0, 0, np.nan, -1, 1]]) * 1.25
    else:
        angles = np.linspace(0, 2 * np.pi, _ANGLES + 1)
        rays = np.array([np.cos(angles), np.sin(angles)]).round(15)
        radii = np.array([_radius(penalty, np.pad(ray, (0, len(columns) - 2))) for ray in rays.T])
        if np.isinf(radii).any():
            radii[radii >= _OPEN * radii.min()] = np.nan
        x, y = rays * radii
    ax = axes_or_new(ax)
    for draw in (ax.axhline, ax.axvline):
        draw(0.0, color=GREY, linewidth=0.5, zorder=0)
    (line,) = ax.plot(x, y, label=literal(name))
    if np.isfinite(x).all():
        ax.fill(x, y, color=line.get_color(), alpha=0.08)
    first, second = (literal(f"coefficient of {label(each)}") for each in columns.names[:2])
    ax.set(xlabel=first, ylabel=second)
    ax.set_aspect("equal")
    ax.legend(loc="upper left", bbox_to_anchor=(1.0, 1.0))
    return ax


def _radius(penalty: Regularizer, ray: Vector) -> float:
    """How far along the ray the penalty is 1 more than at zero."""
    level = penalty.value(np.zeros(len(ray))) + 1

    def excess(radius: float) -> float:
        return penalty.value(radius * ray) - level

    inner = 0.0
    outer = 1.0
    while excess(outer) < 0:
        if outer > _FARTHEST:
            return np.inf
        inner = outer
        outer *= 10
    return root(excess, (inner, excess(inner)), (outer, excess(outer)), _RADIUS_ACCURACY)
