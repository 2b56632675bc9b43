from lossreg.arrays import Indices, Table, Vector
from lossreg.solvers.deadline import Deadline

FREE: int

class Pivots:
    inverse: Table
    def __init__(
        self,
        columns: Table,
        terms: Table,
        basis: Indices,
        basis_rows: Table,
        theta: Vector,
        gradient: Vector,
        curvature: Vector,
    ) -> None: ...
    def run(self, noise: float, radius: float, deadline: Deadline) -> bool: ...
