"""Making coefficients exactly equal where a penalty has tied them up to rounding error."""

import numpy as np
import scipy.sparse as sp

from lossreg.arrays import EPS, Indices, Mask, Matrix, Table, Vector
from lossreg.model.pieces import ON_KINK
from lossreg.model.problem import Problem
from lossreg.model.regularizer import Regularizer

TIED = 1e-11  # On an exact path, a difference this small relative to the largest entry is zero.


def tied(problem: Problem, penalty: Regularizer, theta: Vector) -> Vector:
    if not (penalty.composites or penalty.norms):
        return theta
    rows, levels = penalty.face(theta, ON_KINK * problem.region.extent.min())
    return with_ties(problem, theta[None, :], rows, (levels == 0)[None, :])[0]


def tied_along(problem: Problem, thetas: Table, rows: Matrix) -> Table:
    """The same for the vertices of an exact path. ``rows`` are those of ``kinks_at_zero``."""
    reach = TIED * np.abs(thetas).max(axis=1, keepdims=True)
    return with_ties(problem, thetas, rows, np.abs(thetas @ rows.T) <= reach)


def kinks_at_zero(problem: Problem) -> Matrix:
    """The rows of the penalties' linear maps at whose zero the penalty has a kink."""
    return (problem.fixed + problem.varying).face(np.zeros(problem.size), 0.0)[0]


def with_ties(problem: Problem, thetas: Table, rows: Matrix, holds: Mask) -> Table:
    """Impose ``rows[i] @ thetas[k] = 0`` where ``holds[k, i]``, if that is a zero or a tie.

    A tie makes two coefficients equal in size: as they are penalized, or in the user's units, as
    for the levels of a categorical.
    """
    rows = sp.csr_array(rows)
    rows.eliminate_zeros()
    units, scale = problem.region.units, problem.data.penalty_scale
    thetas = _with_equal_sizes(problem, units * scale, thetas, rows, holds)
    if np.any(scale != 1):
        thetas = _with_equal_sizes(problem, units, thetas, rows, holds)
    return thetas


def _with_equal_sizes(
    problem: Problem, units: Vector, thetas: Table, rows: Matrix, holds: Mask
) -> Table:
    """Each tied set takes the size of a member at zero or at a bound, or else of its first."""
    from scipy.sparse.csgraph import connected_components

    region = problem.region
    scale = problem.layout.padded(units, 1.0)
    first, second = _tied_pairs(rows, holds, scale)
    magnitudes = np.abs(thetas * scale).ravel()
    if np.array_equal(magnitudes[first], np.where(first == second, 0.0, magnitudes[second])):
        return thetas
    graph = sp.coo_array((np.ones(len(first)), (first, second)), shape=(thetas.size, thetas.size))
    count, component = connected_components(graph, directed=False)
    magnitudes[first[first == second]] = 0.0
    is_at_bound = ((thetas == region.lower) | (thetas == region.upper)).ravel()
    is_held = (magnitudes == 0) | is_at_bound
    entries = np.arange(thetas.size)
    leader = np.empty(count, np.intp)
    leader[component[::-1]] = entries[::-1]
    leader[component[is_held]] = entries[is_held]
    sizes = magnitudes[leader[component]].reshape(thetas.shape) / scale
    shared = np.copysign(sizes, thetas) + 0.0
    is_kept = ((leader[component] == entries) & (magnitudes > 0)).reshape(thetas.shape)
    return np.clip(np.where(is_kept, thetas, shared), region.lower, region.upper)


def _tied_pairs(rows: Matrix, holds: Mask, scale: Vector) -> tuple[Indices, Indices]:
    """Places in the flattened table of points. An entry that is held at zero pairs with itself."""
    simple = np.flatnonzero(np.isin(np.diff(rows.indptr), [1, 2]))
    ends = np.array([rows.indptr[simple], rows.indptr[simple + 1] - 1])
    columns = rows.indices[ends]
    sizes = np.abs(rows.data[ends]) / scale[columns]
    is_tie = np.abs(sizes[0] - sizes[1]) <= 8 * EPS * sizes[0]
    point, row = np.nonzero(holds[:, simple] & is_tie)
    return point * len(scale) + columns[0, row], point * len(scale) + columns[1, row]
