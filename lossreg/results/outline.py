"""A path as the points to draw."""

import numpy as np

from lossreg.arrays import Vector
from lossreg.model.problem import Problem
from lossreg.plotting.paths import Outline
from lossreg.results.curves import Curve, PiecewiseConstant, PiecewiseLinear
from lossreg.results.tables import label
from lossreg.results.vertices import Vertices

_AXES = ("log_lam", "lam", "norm")
_FILL = 300  # Points between the knots, for an axis on which the edges are curves.
_LEAD = {"log_lam": 1.5, "lam": 1.04}  # A picture starts this far above the first knot.
_TAIL = 4.0  # A logarithmic axis ends this far below the last positive knot.


def outline(problem: Problem, curve: Curve, against: str) -> Outline:
    if against not in _AXES:
        raise ValueError(f"against must be one of {', '.join(map(repr, _AXES))}, not {against!r}.")
    points = curve.points
    if against == "log_lam" and not points.lambdas[0] > 0:
        against = "lam"
    if isinstance(curve, PiecewiseLinear) and points.lambdas[0] > 0:
        points = _filled(curve, against)
    if against == "log_lam":
        points = points.take(np.flatnonzero(points.lambdas > 0))
    x = points.lambdas
    is_knot = np.isin(x, curve.points.lambdas)
    jumps = (np.diff(x) == 0) & isinstance(curve, PiecewiseLinear)
    if against == "norm":  # A convex path passes through every norm in a jump.
        norms = [problem.varying_value(points.theta(k)) for k in range(len(x))]
        x = problem.objective_unit * np.array(norms)
        jumps = jumps & isinstance(curve, PiecewiseConstant)
    columns = problem.layout.coefficients(points.support)
    scale = problem.data.penalty_scale
    coefs = points.values[:, : len(columns)] * (problem.region.units * scale)[columns]
    moved = coefs.any(axis=0)
    names = problem.data.columns.names
    effects = problem.effects(points.values, points.support)
    shares = effects / np.maximum(effects.sum(axis=1, keepdims=True), np.finfo(float).tiny)
    return Outline(
        x=x,
        coefs=coefs[:, moved],
        names=[label(names[j]) for j in columns[moved].tolist()],
        importances=shares.mean(axis=0)[moved],
        jumps=jumps,
        knots=np.unique(x[is_knot & isinstance(curve, PiecewiseLinear)]),
        against=against,
        title=problem.label,
        is_standardized=bool(np.any(scale != 1)),
    )


def _filled(curve: PiecewiseLinear, against: str) -> Vertices:
    knots = curve.points
    first = knots.lambdas[0]
    last = curve.end or knots.lambdas[knots.lambdas > 0][-1] / _TAIL
    extra: Vector = np.geomspace(_LEAD.get(against, 1.0) * first, last, _FILL)
    if against != "log_lam" and not curve.reciprocal and len(knots.lambdas) > 1:
        extra = extra[:1]
    both = knots.then(curve.at(np.setdiff1d(extra, knots.lambdas)))
    return both.take(np.argsort(-both.lambdas, kind="stable"))
