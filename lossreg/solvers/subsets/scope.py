"""Which searches are hopeless. Needs no Numba."""

import math
from itertools import accumulate

import numpy as np

from lossreg.solvers.subsets.menu import Menu

NAME = "branch_and_bound"
# The most subsets, by whether the search is compiled and whether it has bounds to prune with.
SUBSET_LIMITS = {(True, True): 1e21, (True, False): 1e10, (False, True): 1e12, (False, False): 1e6}


class HopelessError(ValueError):
    """A search would not end in any useful time."""


def is_compiled(menu: Menu) -> bool:
    """For least squares with at most an L2 term, bounds and linear constraints."""
    problem = menu.problem
    penalty = problem.penalty(menu.lam)
    plain = penalty.is_separable and not penalty.separable.l1.any() and not problem.region.budgets
    return bool(problem.is_known and problem.loss.least_squares and plain)


def has_bounds(menu: Menu) -> bool:
    """False if the columns can fit any target, so that a relaxation says nothing."""
    problem = menu.problem
    unpenalized = ~problem.penalty(menu.lam).covered[: problem.width]
    return int(np.count_nonzero(unpenalized & (menu.always | (menu.item >= 0)))) + 1 < problem.n


def require_hope(menu: Menu, most: int) -> None:
    """``most`` is the greatest number of items that a subset may have."""
    count, limit = len(menu), SUBSET_LIMITS[is_compiled(menu), has_bounds(menu)]
    totals = accumulate(math.comb(count, size) for size in range(most + 1))
    for size in (size for size, total in enumerate(totals) if total > limit):
        raise HopelessError(
            f"An exact search for {menu.problem.label} is hopeless as posed: there are more than "
            f"{limit:.0e} subsets of up to {most} of its {count} columns. Choose at most "
            f"{size - 1} (with max_size, or L0() <= k), set time_limit to get the best model found "
            "and its gap, or use forward_stepwise."
        )
