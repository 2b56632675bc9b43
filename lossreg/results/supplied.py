"""A path that someone else computed, as points of our problem."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from lossreg.arrays import EPS, Vector, dense
from lossreg.data.numbers import as_lambdas, as_matrix, as_vector, is_number, reject_non_finite
from lossreg.model.problem import Problem
from lossreg.results.tables import label

_GOLDEN = (np.sqrt(5) - 1) / 2
_SECTIONS = int(np.log(EPS / 2) / np.log(_GOLDEN))  # They shrink an interval to rounding error.
_WIDENINGS = 60


def read_points(
    problem: Problem, lambdas: Any, coefs: Any, intercepts: Any
) -> list[tuple[float, Vector]]:
    lambdas, columns = as_lambdas(lambdas), problem.data.columns
    frame = nw.from_native(coefs, pass_through=True)
    if isinstance(frame, nw.DataFrame) and columns.frame_library is not None:
        given = {label(series.name): series for series in frame.iter_columns()}
        for name in [name for name in columns.names if label(name) not in given][:1]:
            raise ValueError(f"coefs is missing column {name!r}.")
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
    if levels.any() and not has_intercept:
        raise ValueError("intercepts are not all zero, but fit_intercept is False.")
    thetas = [problem.from_user(coef, level) for coef, level in zip(table, levels, strict=True)]
    if intercepts is None and has_intercept:
        for theta in thetas:
            theta[-1] = _best_intercept(problem, problem.design.columns(slice(-1)) @ theta[:-1])
    return list(zip(lambdas.tolist(), thetas, strict=True))


def _best_intercept(problem: Problem, f: Vector) -> float:
    """Minimize over the intercept by golden-section search, which needs only the loss's values."""

    def loss(intercept: float) -> float:
        return problem.loss.value(f + intercept)

    reach, at_zero = 1.0, loss(0.0)
    for _ in range(_WIDENINGS):
        if min(loss(-reach), loss(reach)) >= at_zero:
            break
        reach *= 2
    low, high = -reach, reach
    for _ in range(_SECTIONS):
        left, right = high - _GOLDEN * (high - low), low + _GOLDEN * (high - low)
        low, high = (low, right) if loss(left) <= loss(right) else (left, high)
    return (low + high) / 2
