from collections.abc import Callable

from lossreg.arrays import Indices, Table, Vector
from lossreg.solvers.subsets.candidates import Candidates
from lossreg.solvers.subsets.watch import Watch

class Tree:
    nodes: int
    operations: float
    def __init__(
        self,
        candidates: Candidates,
        order: Indices,
        matrix: Table,
        columns: Indices,
        lengths: Vector,
        noise: Vector,
        l2: Vector | None,
    ) -> None: ...
    def run(
        self,
        cutoffs: Vector,
        consider: Callable[[list[tuple[float, Indices]]], None],
        clock: Watch,
    ) -> Vector: ...
