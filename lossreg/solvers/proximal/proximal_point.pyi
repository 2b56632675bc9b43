from collections.abc import Callable

from lossreg.arrays import Mask, Vector
from lossreg.solvers.deadline import Deadline
from lossreg.solvers.linalg.columns import Columns
from lossreg.solvers.model_solver import ModelSolver
from lossreg.solvers.proximal.operators import Operator

class ProximalPoint(ModelSolver):
    def __init__(
        self,
        matrix: Columns,
        rows: Operator,
        penalty: Operator,
        linear: Vector,
        weight: Vector,
        has_kink: Mask,
        loss_rows: int,
        derivatives: Callable[[Vector], tuple[Vector, Vector]] | None,
        slack: float,
        deadline: Deadline,
    ) -> None: ...
