from lossreg.arrays import Mask, Vector
from lossreg.solvers.deadline import Deadline
from lossreg.solvers.lagrangian.envelopes import Envelopes
from lossreg.solvers.linalg.columns import Columns

class SemismoothNewton:
    point: Vector
    def __init__(
        self,
        columns: Columns,
        functions: Envelopes,
        linear: Vector,
        movable: Mask,
        theta: Vector,
        deadline: Deadline,
    ) -> None: ...
    def minimize(self, width: float, damping: float, limit: float, most_steps: int) -> float: ...
