"""Coefficients that the user supplies, as points of our problem."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from lossreg.arrays import EPS, Table, Vector, dense
from lossreg.data.columns import Columns
from lossreg.data.numbers import (
    as_array,
    as_lambdas,
    as_matrix,
    as_vector,
    is_number,
    reject_non_finite,
)
from lossreg.model.problem import Problem
from lossreg.results.cross_check import CheckedPoint
from lossreg.results.fit import Fit
from lossreg.results.linear_model import LinearModel
from lossreg.results.tables import label

_GOLDEN = (np.sqrt(5) - 1) / 2
_SECTIONS = int(np.log(EPS / 2) / np.log(_GOLDEN))  # They shrink an interval to rounding error.
_WIDENINGS = 60


def read_points(problem: Problem, lambdas: Any, coefs: Any, intercepts: Any) -> list[CheckedPoint]:
    lambdas = as_lambdas(lambdas)
    columns = problem.data.columns
    if problem.outputs:
        return _with_outputs(problem, lambdas, coefs, intercepts)
    frame = nw.from_native(coefs, pass_through=True)
    if isinstance(frame, nw.DataFrame) and columns.frame_library is not None:
        given = {label(series.name): series for series in frame.iter_columns()}
        missing = [name for name in columns.names if label(name) not in given]
        if missing:
            raise ValueError(f"coefs is missing column {missing[0]!r}.")
        coefs = np.column_stack([given[label(name)].to_numpy() for name in columns.names])
    table = dense(as_matrix(coefs, "coefs")).astype(np.float64)
    if table.shape != (len(lambdas), len(columns)):
        raise ValueError(
            f"coefs has shape {table.shape}, but needs one row for each of the {len(lambdas)} "
            f"lambdas and {len(columns)} columns."
        )
    reject_non_finite(table, lambda j: f"Column {columns.names[j]!r} of coefs")
    levels = np.zeros(len(lambdas))
    if intercepts is not None:
        levels = as_vector(
            [intercepts] * len(lambdas) if is_number(intercepts) else intercepts, "intercepts"
        )
    if len(levels) != len(lambdas):
        raise ValueError(
            f"intercepts has length {len(levels)}, but there are {len(lambdas)} lambdas."
        )
    has_intercept = problem.layout.has_intercept
    if levels.any() and not (has_intercept or problem.data.kind.ignores_shift):
        raise ValueError("intercepts are not all zero, but fit_intercept is False.")
    thetas = [problem.from_user(coef, level) for coef, level in zip(table, levels, strict=True)]
    if intercepts is None and has_intercept:
        for theta in thetas:
            theta[-1] = _best_intercept(problem, problem.design.columns(slice(-1)) @ theta[:-1])
    return list(map(CheckedPoint, lambdas.tolist(), thetas))


def _with_outputs(
    problem: Problem, lambdas: Vector, coefs: Any, intercepts: Any
) -> list[CheckedPoint]:
    shape = len(lambdas), len(problem.data.columns.base), *problem.outputs
    if intercepts is None and problem.layout.has_intercept:
        raise ValueError("With several outputs, cross_check needs the intercepts too.")
    levels = np.zeros(shape[::2]) if intercepts is None else intercepts
    given = [_of_shape(coefs, shape, "coefs"), _of_shape(levels, shape[::2], "intercepts")]
    if given[1].any() and not problem.layout.has_intercept:
        raise ValueError("intercepts are not all zero, but fit_intercept is False.")
    return list(map(CheckedPoint, lambdas.tolist(), map(problem.from_user, *given)))


def _of_shape(values: Any, shape: tuple[int, ...], what: str) -> Table:
    array = as_array(values, what)
    if array.shape != shape:
        raise ValueError(f"{what} has shape {array.shape}, but needs the shape {shape}.")
    return as_vector(array.ravel(), what).reshape(shape)


def read_start(problem: Problem, start: Any, lam: float) -> Vector | None:
    """The point to start from. One that is no better than zero would only cost time."""
    if start is None:
        return None
    model = start.model if isinstance(start, Fit) else start
    region = problem.region
    if problem.outputs:
        shape = len(problem.data.columns.base), *problem.outputs
        coef = _of_shape(model.coef if isinstance(model, LinearModel) else model, shape, "start")
    else:
        coef = _read_coef(model, problem.data.columns)
    with np.errstate(all="ignore"):
        if isinstance(model, LinearModel):
            theta = problem.from_user(coef, model.intercept)
        else:
            theta = problem.layout.padded(coef.ravel() / region.units)
        theta = np.clip(theta, region.lower, region.upper)
        if not (problem.is_known and np.isfinite(theta).all()):
            return None
        value = partial(problem.convex_value, lam=lam)
        return theta if value(theta) < value(region.projected_zero) else None


def _read_coef(start: Any, columns: Columns) -> Vector:
    """Names are matched where both sides have them. A column that is not named starts at zero."""
    if isinstance(start, LinearModel):
        has_names = start._columns.frame_library and columns.frame_library
        start = dict(zip(start.columns, start.coef, strict=True)) if has_names else start.coef
    elif nw.dependencies.is_pandas_series(start) and columns.frame_library:
        start = start.to_dict() if start.index.inferred_type != "integer" else start
    if isinstance(start, Mapping):
        return as_vector([*start.values(), 0.0], "start")[columns.locate(start, "start")]
    coef = as_vector(start, "start")
    if len(coef) != len(columns):
        raise ValueError(f"start has {len(coef)} coefficients, but X has {len(columns)} columns.")
    return coef


def _best_intercept(problem: Problem, f: Vector) -> float:
    """By bisection on the slope. A user's loss has only values, for a golden-section search."""

    def loss(intercept: float) -> float:
        return problem.loss.value(f + intercept)

    reach = 1.0
    at_zero = loss(0.0)
    for _ in range(_WIDENINGS):
        if min(loss(-reach), loss(reach)) >= at_zero:
            break
        reach *= 2
    low, high = -reach, reach
    for _ in range(_SECTIONS):
        left, right = high - _GOLDEN * (high - low), low + _GOLDEN * (high - low)
        if problem.loss.is_known:
            left = right = (low + high) / 2
            rises = problem.loss.gradient(f + left).sum() >= 0
        else:
            rises = loss(left) <= loss(right)
        low, high = (low, right) if rises else (left, high)
    return (low + high) / 2
