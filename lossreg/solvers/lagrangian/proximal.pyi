from lossreg.arrays import Vector
from lossreg.solvers.deadline import Deadline
from lossreg.solvers.linalg.columns import Columns

class ProximalGradient:
    point: Vector
    def __init__(
        self,
        hessian: Columns,
        curvature: float,
        linear: Vector,
        sequence: Vector,
        start: Vector,
        deadline: Deadline,
    ) -> None: ...
    def minimize(self, goal: float, most_steps: int) -> bool: ...
