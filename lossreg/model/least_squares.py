"""The squared error, and the least-squares problems that inference sets itself."""

from lossreg.arrays import Vector
from lossreg.cvx import Expression, cp
from lossreg.data.dataset import Dataset
from lossreg.model.losses import PiecewiseLoss
from lossreg.model.pieces import Pieces
from lossreg.model.problem import ConvexProblem
from lossreg.model.regularizer import Regularizer
from lossreg.model.separable import Separable


class SquaredError(PiecewiseLoss):
    """``Squared`` adds the scaling of y. Without it, y must be of order 1 already."""

    is_squared_error = True

    def row_values(self, y: Vector, f: Vector) -> Vector:
        return (y - f) ** 2

    def formula(self, y: Vector, f: Expression) -> Expression:
        return cp.square(y - f)

    def pieces(self, y: Vector) -> Pieces:
        return Pieces(breaks=[], slopes=[-2 * y], curvatures=[2.0])


def penalized_least_squares(label: str, penalty: Separable, data: Dataset) -> ConvexProblem:
    """Half the weighted sum of squares, plus ``lam`` times the penalty."""
    problem = ConvexProblem.unpenalized(label, data, SquaredError(), 0.5)
    return problem.with_penalty(Regularizer(penalty), varies=True)
