from lossreg.arrays import Indices, Table, Vector
from lossreg.solvers.deadline import Deadline
from lossreg.solvers.model_solver import ModelSolver

class ProximalGradient(ModelSolver):
    def __init__(
        self,
        sequence: Vector,
        order: Indices,
        scale: Vector,
        factors: tuple[float, float],
        ridges: Table,
        deadline: Deadline,
    ) -> None: ...
