"""Which searches are compiled, and which are hopeless."""

import math

import numpy as np

from lossreg.solvers.subsets.candidates import Candidates

NAME = "branch_and_bound"
# The most subsets, by whether the search is compiled and whether it has bounds to prune with.
SUBSET_LIMITS = {(True, True): 1e21, (True, False): 1e10, (False, True): 1e12, (False, False): 1e6}


class HopelessError(ValueError):
    """A search would not end in any useful time."""


def is_compiled(candidates: Candidates) -> bool:
    """Whether it is least squares with at most an L2 term, bounds and linear constraints."""
    problem = candidates.problem
    penalty = problem.penalty(candidates.lam)
    plain = penalty.is_separable and not penalty.separable.l1.any() and not problem.region.budgets
    return bool(problem.is_known and problem.loss.least_squares and plain)


def has_bounds(candidates: Candidates) -> bool:
    """False if the columns can fit any target, so that a relaxation says nothing."""
    problem = candidates.problem
    unpenalized = ~problem.penalty(candidates.lam).covered[: problem.width]
    return int(np.count_nonzero(unpenalized & candidates.all_columns)) + 1 < problem.n


def count_subsets(candidates: Candidates, most: int) -> float:
    """Of up to ``most`` features. The count stops once it is beyond every limit."""
    total = 0
    for size in range(most + 1):
        total += math.comb(len(candidates), size)
        if total > max(SUBSET_LIMITS.values()):
            break
    return float(total)


def can_enumerate(candidates: Candidates, most: int) -> bool:
    """Whether a search would end even if no bound ruled anything out."""
    return count_subsets(candidates, most) <= SUBSET_LIMITS[is_compiled(candidates), False]


def is_hopeless(candidates: Candidates, most: int) -> bool:
    return count_subsets(candidates, most) > _limit(candidates)


def _limit(candidates: Candidates) -> float:
    return SUBSET_LIMITS[is_compiled(candidates), has_bounds(candidates)]


def require_hope(candidates: Candidates, most: int) -> None:
    """Refuse a search that would not end. A subset may have up to ``most`` features."""
    if not is_hopeless(candidates, most):
        return
    limit = _limit(candidates)
    size = next(size for size in range(most + 1) if count_subsets(candidates, size) > limit)
    raise HopelessError(
        f"An exact search for {candidates.problem.label} is hopeless as posed: there are more "
        f"than {limit:.0e} subsets of up to {most} of its {len(candidates)} columns. Choose at "
        f"most {size - 1} (with max_size, or L0() <= k), set time_limit to get the best model "
        "found and its gap, or use forward_stepwise."
    )
