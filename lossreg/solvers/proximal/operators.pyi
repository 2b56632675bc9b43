from lossreg.arrays import Indices, Table, Vector
from lossreg.model.formula.univariate import Univariate

class Operator:
    size: int
    def __init__(self, tables: Table, lower: Vector, upper: Vector) -> None: ...
    def point(self, lam: float, stiffness: float, pull: Vector) -> Vector: ...
    def at(self, lam: float, stiffness: float, pull: Vector) -> tuple[Vector, Vector, Table]: ...

class Chain(Operator):
    def __init__(
        self,
        tables: Table,
        lower: Vector,
        upper: Vector,
        order: Indices,
        scale: Vector,
        links: Table,
    ) -> None: ...

class Formula(Operator):
    def __init__(
        self,
        tables: Table,
        lower: Vector,
        upper: Vector,
        formula: Univariate,
        entries: Indices,
        links: Table,
        factors: tuple[float, float],
    ) -> None: ...

class Maximum(Operator):
    def __init__(
        self,
        tables: Table,
        lower: Vector,
        upper: Vector,
        weights: Vector,
        factors: list[float],
    ) -> None: ...

class Groups(Operator):
    def __init__(
        self,
        tables: Table,
        lower: Vector,
        upper: Vector,
        weights: Vector,
        factors: list[float],
        group: Indices,
    ) -> None: ...

class Sorted(Operator):
    def __init__(
        self,
        tables: Table,
        lower: Vector,
        upper: Vector,
        weights: Vector,
        factors: list[float],
        sequence: Vector,
    ) -> None: ...
