"""From coefficients to predictions."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lossreg.arrays import Table, Vector
from lossreg.data.blocks import compute, is_dask, map_blocks
from lossreg.data.columns import Columns
from lossreg.data.features import read_features_like
from lossreg.model.problem import Problem


def fitted_values(X: Any, columns: Columns, coef: Vector, intercept: float) -> Vector:
    """``intercept + X @ coef``. A Dask collection is read one block at a time."""
    if is_dask(X):
        return (
            np.concatenate(compute(*map_blocks(partial(_of_block, columns, coef), X))) + intercept
        )
    return np.asarray(read_features_like(X, columns) @ coef, dtype=np.float64) + intercept


def predictions(problem: Problem, f: Vector) -> NDArray[Any]:
    classes = problem.data.classes
    return problem.loss.mean_response(f) if classes is None else classes[(f > 0).astype(np.intp)]


def probabilities(problem: Problem, f: Vector) -> Table:
    log_odds = problem.loss.log_odds(f)
    if log_odds is None:
        raise ValueError(
            f"The loss of {problem.label} estimates no probabilities. Logistic(), "
            "BinomialDeviance() and Exponential() do."
        )
    return np.exp(-np.logaddexp(0.0, np.column_stack([log_odds, -log_odds])))


def _of_block(columns: Columns, coef: Vector, block: Any) -> Vector:
    return fitted_values(block, columns, coef, 0.0) if block.shape[0] else np.empty(0)
