from collections.abc import Callable
from enum import IntEnum

from lossreg.arrays import Indices, Table, Vector
from lossreg.model.coupled import Dispersion, RiskSums, Thresholds
from lossreg.model.sigmoid import Sigmoid
from lossreg.solvers.deadline import Deadline
from lossreg.solvers.linalg.columns import Columns
from lossreg.solvers.model_solver import ModelSolver

UNSCREENED: int

class Outcome(IntEnum):
    PROVEN = 0
    CONVERGED = 1
    STALLED = 2
    EXHAUSTED = 3

class Design: ...

def design_of(
    X: Columns, columns: Indices, outputs: Indices, output_count: int, deadline: Deadline
) -> Design: ...
def places_among(table: Indices, entries: Indices, size: int) -> Indices: ...

class GridPenalty:
    def __init__(
        self, fixed: Table, varying: Table, lower: Vector, upper: Vector, starts: Indices
    ) -> None: ...

class TiedPenalty(GridPenalty):
    gap_unit: float
    def __init__(
        self, solver: ModelSolver, lower: Vector, upper: Vector, start: Vector
    ) -> None: ...

class Loss: ...

class PiecewiseLoss(Loss):
    def __init__(
        self,
        weight: Vector,
        rate: Vector,
        shift: Vector,
        low: Vector,
        high: Vector,
        is_quadratic: bool,
    ) -> None: ...

class SigmoidLoss(Loss):
    def __init__(self, weight: Vector, sigmoid: Sigmoid, largest_exponent: float) -> None: ...

class NumPyLoss(Loss):
    def __init__(
        self,
        weight: Vector,
        derivatives: Callable[[Vector], tuple[Vector, Vector]],
        deadline: Deadline,
    ) -> None: ...

class SoftmaxLoss(Loss):
    def __init__(self, weight: Vector, labels: Indices, offset: Vector) -> None: ...

class RangeCoxLoss(Loss):
    def __init__(self, sums: RiskSums, events: Vector, draw_weights: Vector) -> None: ...

class DispersedLoss(Loss):
    def __init__(self, weight: Vector, dispersion: Dispersion) -> None: ...

class OrdinalLoss(Loss):
    def __init__(self, weight: Vector, thresholds: Thresholds) -> None: ...

class CoxLoss(Loss):
    def __init__(
        self,
        weight: Vector,
        offset: Vector,
        events: Vector,
        cohorts: Indices,
        order: Indices,
        first_draws: Indices,
        kept: Vector,
        draw_weights: Vector,
    ) -> None: ...

class Grid:
    def __init__(
        self,
        design: Design,
        loss: Loss,
        penalty: GridPenalty,
        has_intercept: bool,
        shifts: Indices,
        start: Vector,
        max_steps: int,
    ) -> None: ...
    def solve(
        self, lambdas: Vector, aim: float, trusts_kkt: bool
    ) -> tuple[Indices, Table, Outcome]: ...
    def expect(self, count: int) -> None: ...
    def set_fixed(self, weights: Table) -> None: ...
    def point(self) -> Vector: ...
    def dual(self) -> Vector: ...
    def distance(self, lam: float) -> float: ...
