"""Making coefficients exactly equal where a penalty has tied them up to rounding error."""

import numpy as np
import scipy.sparse as sp

from lossreg.arrays import EPS, Mask, Matrix, Table, Vector
from lossreg.model.pieces import ON_KINK
from lossreg.model.problem import Problem
from lossreg.model.regularizer import Regularizer

TIED = 1e-11  # On an exact path, a difference this small relative to the largest entry is zero.


def tied(problem: Problem, penalty: Regularizer, theta: Vector) -> Vector:
    if not (penalty.composites or penalty.norms):
        return theta
    rows, levels = penalty.face(theta, ON_KINK * problem.region.extent.min())
    return with_ties(problem, theta[None, :], rows, (levels == 0)[None, :])[0]


def tied_along(problem: Problem, thetas: Table) -> Table:
    """The same for the vertices of an exact path."""
    rows = kinks_at_zero(problem)
    reach = TIED * np.abs(thetas).max(axis=1, keepdims=True)
    return with_ties(problem, thetas, rows, np.abs(thetas @ rows.T) <= reach)


def kinks_at_zero(problem: Problem) -> Matrix:
    """The rows of the penalties' linear maps at whose zero the penalty has a kink."""
    return (problem.fixed + problem.varying).face(np.zeros(problem.size), 0.0)[0]


def with_ties(problem: Problem, thetas: Table, rows: Matrix, holds: Mask) -> Table:
    """Impose ``rows[i] @ thetas[k] = 0`` where ``holds[k, i]``, if that is a zero or a tie.

    A tie makes two penalized coefficients equal in size. Each set of tied ones takes the size of a
    member that is at zero or at a bound, or else of its first.
    """
    from scipy.sparse.csgraph import connected_components

    region, (count, size) = problem.region, thetas.shape
    scale = problem.layout.padded(region.units * problem.data.penalty_scale, 1.0)
    rows = sp.csr_array(rows)
    rows.eliminate_zeros()
    simple = np.flatnonzero(np.isin(np.diff(rows.indptr), [1, 2]))
    ends = np.array([rows.indptr[simple], rows.indptr[simple + 1] - 1])
    (first, second), sizes = rows.indices[ends], np.abs(rows.data[ends]) / scale[rows.indices[ends]]
    point, row = np.nonzero(holds[:, simple] & (np.abs(sizes[0] - sizes[1]) <= 8 * EPS * sizes[0]))
    if not len(row):
        return thetas
    first, second = point * size + first[row], point * size + second[row]
    graph = sp.coo_array((np.ones(len(row)), (first, second)), shape=(count * size,) * 2)
    label = connected_components(graph, directed=False)[1]
    magnitudes = np.abs(thetas * scale).ravel()
    magnitudes[first[first == second]] = 0.0
    is_held = (magnitudes == 0) | ((thetas == region.lower) | (thetas == region.upper)).ravel()
    leader = np.empty(label.max() + 1, np.intp)
    for members in (np.arange(len(label))[::-1], np.flatnonzero(is_held)):
        leader[label[members]] = members
    shared = np.copysign(magnitudes[leader[label]].reshape(thetas.shape) / scale, thetas) + 0.0
    is_kept = ((leader[label] == np.arange(len(label))) & (magnitudes > 0)).reshape(thetas.shape)
    return np.clip(np.where(is_kept, thetas, shared), region.lower, region.upper)
