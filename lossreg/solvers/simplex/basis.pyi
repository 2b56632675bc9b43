from lossreg.arrays import Table, Vector
from lossreg.solvers.deadline import Deadline
from lossreg.solvers.linalg.columns import Columns
from lossreg.solvers.simplex.program import Program

class Basis:
    def __init__(
        self,
        X: Columns,
        program: Program,
        row_lengths: Vector,
        fit_rounding: Vector,
        slack: float,
        start: Vector,
        deadline: Deadline,
    ) -> None: ...
    def solve(self, lambdas: Vector, tol: float) -> tuple[Table, Vector, Vector]: ...
    def multipliers(self) -> Vector: ...
