"""Which kinds of term a problem has, for deciding whether a compiled loop takes it."""

import numpy as np

from lossreg.model.mapped import is_norm
from lossreg.model.norms import GroupNorm, MaxNorm, Norm
from lossreg.model.problem import Problem
from lossreg.solvers.lagrangian.levels import is_polyhedral, max_norms


def is_piecewise(problem: Problem, norms: tuple[type[Norm], ...] = (MaxNorm, GroupNorm)) -> bool:
    """Whether its penalties have pieces or are such norms, and its limits are polyhedral."""
    for penalty in (problem.fixed, problem.varying):
        others = [x.function for x in penalty.composites if x.function.pieces is None]
        if not all(is_norm(x, MaxNorm, GroupNorm) for x in others):
            return False
        if not all(isinstance(norm, norms) for norm in penalty.norms):
            return False
    return has_envelopes(problem)


def has_envelopes(problem: Problem) -> bool:
    """Whether the compiled method of multipliers has the Moreau envelope of every term."""
    return problem.is_known and all(is_polyhedral(x.penalty) for x in problem.region.budgets)


def has_groups(problem: Problem) -> bool:
    norms = problem.fixed.norms + problem.varying.norms
    has_own = any(isinstance(norm, GroupNorm) and norm.covered.any() for norm in norms)
    return has_own or has_mapped_groups(problem)


def has_mapped_groups(problem: Problem) -> bool:
    terms = problem.fixed.composites + problem.varying.composites
    return any(is_norm(term.function, GroupNorm) for term in terms)


def group_pairs(problem: Problem) -> int:
    """The sum of the squared sizes of the coefficients' groups."""
    norms = [x for x in problem.fixed.norms + problem.varying.norms if isinstance(x, GroupNorm)]
    return sum(int(np.sum(np.bincount(x.group[x.covered]) ** 2)) for x in norms)


def max_norm_entries(problem: Problem) -> int:
    """The number of entries of all the max norms, each of which is tied to a level."""
    penalty = problem.fixed + problem.varying
    return sum(len(norm.weights) for norm in max_norms(penalty.composites, penalty))
