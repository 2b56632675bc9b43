"""Making a monotone chain of coefficients exactly so. A solver leaves rounding error in it."""

import numpy as np

from lossreg.arrays import Table
from lossreg.model.arguments import LinearArgument
from lossreg.model.problem import Problem

_LEVEL = 1e-11  # A step this small, in the unit of the fitted values, is none.


def exactly_monotone(problem: Problem, coefs: Table) -> Table:
    """``coefs`` are in the user's units, with a row for each point. They are changed in place."""
    for argument in problem.region.arguments:
        if isinstance(argument, LinearArgument) and argument.chain is not None:
            places, sign = argument.chain
            before = np.zeros_like(coefs[:, 0])
            for j in places:
                is_step = sign * (coefs[:, j] - before) > _LEVEL * problem.fit_unit
                before = np.where(is_step, coefs[:, j], before)
                coefs[:, j] = before
    return coefs
