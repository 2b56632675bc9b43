from lossreg.solvers.deadline import Deadline
from lossreg.solvers.model_solver import ModelSolver
from lossreg.solvers.proximal.operators import Operator

class ProximalGradient(ModelSolver):
    def __init__(self, operator: Operator, most_steps: int, deadline: Deadline) -> None: ...
