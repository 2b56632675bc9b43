from lossreg.arrays import Mask, Matrix, Vector
from lossreg.solvers.deadline import Deadline
from lossreg.solvers.lagrangian.envelopes import GroupEnvelopes
from lossreg.solvers.model_solver import ModelSolver

class SemismoothNewton:
    point: Vector
    linear: Vector
    def __init__(
        self, A: Matrix, groups: GroupEnvelopes, movable: Mask, deadline: Deadline
    ) -> None: ...
    def move_to(self, theta: Vector) -> None: ...
    def minimize(
        self, width: float, damping: float, limit: float, most_steps: int, goal: float
    ) -> float: ...

class MultiplierModels(ModelSolver):
    def __init__(
        self,
        newton: SemismoothNewton,
        lowest: float,
        at_lowest: Vector,
        rates: Vector,
        steps: Vector,
        stiffness: Vector,
        scale: float,
        extent: float,
        includes_loss: bool,
    ) -> None: ...
    def set_numbers(self, at_lowest: Vector) -> None: ...
