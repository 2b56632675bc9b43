from lossreg.arrays import Table, Vector
from lossreg.solvers.deadline import Deadline
from lossreg.solvers.lagrangian.envelopes import Envelopes
from lossreg.solvers.linalg.columns import Columns

class CoordinateAscent:
    point: Vector
    is_finished: bool
    def __init__(
        self,
        losses: Envelopes,
        l2: Vector,
        gains: Vector,
        v: Vector,
        limits: Table | None,
        free_sizes: Vector,
        centres: Vector,
        deadline: Deadline,
    ) -> None: ...
    def run(self, rows: Columns, absolute: float, relative: float) -> float: ...
