"""Solving again where a fit follows the outlying targets that were clipped."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from lossreg.errors import warn
from lossreg.model.outliers import LimitReachedError
from lossreg.model.problem import Problem

Result = TypeVar("Result")


def following_outliers(solve: Callable[[Any], Result], problem: Problem) -> Result:
    """``solve(problem)``, repeated with fewer targets clipped while the fit follows them."""
    while True:
        try:
            return solve(problem)
        except LimitReachedError as reached:
            limit, outliers = reached.limit, problem.outliers
        assert outliers is not None
        rows = problem.data.rows
        farthest = outliers.rows[np.abs(outliers.targets).argmax()] % len(rows)  # Of any output.
        if not outliers.is_resolvable(limit):
            warn(
                f"The fit of {problem.label} follows the outlying y in row "
                f"{rows[farthest]}, which "
                "is so large that rounding hides the ordinary rows. If it stands for a missing "
                "value, drop such rows."
            )
        problem = problem.rescaled(problem.scaling._replace(limit=limit))
