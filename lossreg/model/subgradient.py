"""Choosing the slopes of the rows that sit on a kink of the loss."""

import numpy as np
import scipy.sparse as sp

from lossreg.arrays import EPS, Matrix, Table, Vector, clip, dense
from lossreg.clock import stop_if_cancelled
from lossreg.model.chains import Chains
from lossreg.model.pieces import ON_KINK
from lossreg.model.problem import Problem
from lossreg.semidefinite import is_thin, least_squares

_ROUNDING = 1e-13  # Relative to the largest subgradient.
_NEARLY_MET = 1e-7  # The same, for conditions that an inexact solution misses.
_MOST_ROUNDS = 30
_FEW_UNKNOWNS = 300  # Bounded least squares frees one at a time. A linear program takes more.
_MOST_UNKNOWNS = 3000


def loss_subdifferential(
    problem: Problem, theta: Vector, on_kink: float = ON_KINK
) -> tuple[Vector, Vector]:
    """The least and the greatest subgradient of the loss in each row. They differ on a kink."""
    return problem.loss.subdifferential(
        problem.fitted(theta), on_kink + problem.fit_rounding(theta)
    )


def choose_subgradient(
    X: Matrix, intervals: tuple[Vector, Vector], low: Vector, high: Vector
) -> Vector:
    """Find subgradients ``u`` within their intervals with ``low <= u @ X <= high``, or nearly so.

    Except along chains, the method for few unknowns is bounded least squares on a growing set of
    violated columns. Each of those adds an unknown, and many unknowns take a linear program.
    """
    slopes = np.clip(0.0, *intervals)
    on_kink = intervals[0] < intervals[1]
    if not on_kink.any():
        return slopes
    rows = X[on_kink]
    of_others = np.where(on_kink, 0.0, slopes) @ X
    along = _along_chains(rows, np.array(intervals)[:, on_kink], low - of_others, high - of_others)
    if along is not None:
        slopes[on_kink] = along
        return slopes
    exact = low == high
    watched = exact.copy()
    if rows.shape[0] <= np.count_nonzero(exact) and (
        rows.shape[0] <= _MOST_UNKNOWNS or is_thin(rows)
    ):
        # Usually the equations alone determine the subgradients, and their solution is feasible.
        solved = slopes.copy()
        solved[on_kink] = least_squares(rows[:, exact].T, (low - of_others)[exact])
        within = clip(solved, *intervals)
        gradient = of_others + within[on_kink] @ rows
        is_met = exact | ((low <= gradient) & (gradient <= high))
        is_feasible = np.abs(within - solved).max() <= _ROUNDING * np.abs(solved).max()
        if (is_feasible and is_met.all()) or rows.shape[0] > _MOST_UNKNOWNS:
            return within
    if rows.shape[0] > _MOST_UNKNOWNS:
        return slopes
    from scipy.optimize import lsq_linear

    for _ in range(_MOST_ROUNDS):
        stop_if_cancelled()
        if rows.shape[0] + np.count_nonzero(watched & ~exact) > _FEW_UNKNOWNS:
            limits = low - of_others, high - of_others
            least = _least_violation(sp.csr_array(rows), np.array(intervals)[:, on_kink], *limits)
            if least is not None:
                slopes[on_kink] = least
            return clip(slopes, *intervals)
        if watched.any():
            loose = watched & ~exact
            slacks = np.equal.outer(watched.nonzero()[0], loose.nonzero()[0])
            matrix = np.hstack([dense(rows[:, watched]).T, -1.0 * slacks])
            box = [
                np.append(ends[on_kink], sides[loose])
                for ends, sides in zip(intervals, (low, high), strict=True)
            ]
            target = (np.where(exact, low, 0.0) - of_others)[watched]
            # SciPy divides by zero on equal rows.
            with np.errstate(divide="ignore", invalid="ignore"):
                found = lsq_linear(matrix, target, box, "bvls", EPS, max_iter=5 * matrix.shape[1])
            slopes[on_kink] = found.x[: rows.shape[0]]
        gradient = of_others + slopes[on_kink] @ rows
        outside = ((gradient < low) | (gradient > high)) & ~watched
        watched = watched | outside
        if not outside.any() or np.count_nonzero(watched) > _MOST_UNKNOWNS:
            break
    return slopes


def _along_chains(rows: Matrix, intervals: Table, low: Vector, high: Vector) -> Vector | None:
    """The same where all rows are on kinks, if most of them link neighbours along chains.

    The other rows are chosen first, from the sums of the conditions over each chain. In a
    degenerate case those sums do not suffice, and it takes a linear program.
    """
    counts = rows.count_nonzero(axis=1) if sp.issparse(rows) else np.count_nonzero(rows, axis=1)
    is_link = counts == 2
    if 2 * np.count_nonzero(is_link) <= len(counts):
        return None
    rows = sp.csr_array(rows)
    links, others = rows[is_link], rows[~is_link]
    links.eliminate_zeros()
    chains = Chains.of(links)
    if chains is None:
        return None

    def completed(of_others: Vector) -> Vector:
        rest = of_others @ others
        u = np.empty(len(counts))
        u[~is_link] = of_others
        u[is_link] = chains.multipliers(intervals[:, is_link], low - rest, high - rest)
        return u

    sums = chains.directions()
    own = intervals[0, ~is_link], intervals[1, ~is_link]
    u = completed(choose_subgradient(dense(others @ sums), own, low @ sums, high @ sums))
    gradient = u @ rows
    miss = np.abs(gradient - clip(gradient, low, high)).max()
    if is_link.all() or miss <= _NEARLY_MET * np.abs(u).max():
        return u
    least = _least_violation(rows, intervals, low, high)
    return u if least is None else completed(clip(least[~is_link], *own))


def _least_violation(rows: Matrix, intervals: Table, low: Vector, high: Vector) -> Vector | None:
    """The u within its intervals for which ``u @ rows`` misses its limits least, in total."""
    from scipy.optimize import LinearConstraint, milp

    count, size = rows.shape
    misses = sp.eye_array(size)
    limits = LinearConstraint(sp.hstack([rows.T, misses, -misses]), low, high)
    bounds = np.hstack([intervals, np.repeat([[0.0], [np.inf]], 2 * size, axis=1)])
    found = milp(np.repeat([0.0, 1.0], [count, 2 * size]), constraints=limits, bounds=tuple(bounds))
    return None if found.x is None else found.x[:count]
