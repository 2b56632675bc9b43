from lossreg.arrays import Mask, Matrix, Vector
from lossreg.solvers.deadline import Deadline
from lossreg.solvers.lagrangian.band import Band
from lossreg.solvers.lagrangian.piecewise_form import PiecewiseForm
from lossreg.solvers.lagrangian.without_pieces import WithoutPieces
from lossreg.solvers.model_solver import ModelSolver

class SemismoothNewton:
    point: Vector
    linear: Vector
    def __init__(
        self,
        A: Matrix,
        others: WithoutPieces,
        movable: Mask,
        deadline: Deadline,
        band: Band | None = None,
    ) -> None: ...
    def move_to(self, theta: Vector) -> None: ...
    def minimize(
        self, width: float, damping: float, limit: float, most_steps: int, goal: float
    ) -> float: ...

class MultiplierModels(ModelSolver):
    form: PiecewiseForm
    def __init__(
        self,
        form: PiecewiseForm,
        newton: SemismoothNewton,
        lowest: float,
        at_lowest: Vector,
        rates: Vector,
        limit_rates: Vector,
        steps: Vector,
        stiffness: Vector,
        scale: float,
        extent: float,
        includes_loss: bool,
    ) -> None: ...
