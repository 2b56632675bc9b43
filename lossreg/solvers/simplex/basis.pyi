from lossreg.arrays import Table, Vector
from lossreg.solvers.deadline import Deadline
from lossreg.solvers.linalg.columns import Columns

class Basis:
    def __init__(
        self,
        X: Columns,
        kinks: Vector,
        slopes: Table,
        weights: Table,
        row_lengths: Vector,
        noise: Vector,
        fit_rounding: Vector,
        start: Vector,
        deadline: Deadline,
    ) -> None: ...
    def solve(self, lambdas: Vector, tol: float) -> tuple[Table, Vector, Vector]: ...
    def multipliers(self) -> Vector: ...
