from enum import IntEnum
from typing import Any

from numpy.typing import NDArray

from lossreg.arrays import Table, Vector

class Operation(IntEnum):
    AFFINE = 0
    ADD = 1
    ABS = 2
    HUBER = 3
    EXP = 4
    LOG = 5
    LOGISTIC = 6
    POWER = 7
    X_EXP = 8
    MAXIMUM = 9
    MINIMUM = 10
    HYPOT = 11
    LOG_ADD_EXP = 12
    RELATIVE_ENTROPY = 13

class Univariate:
    def __init__(self, operations: NDArray[Any], numbers: NDArray[Any]) -> None: ...
    def slopes(self, z: Vector, inside: Any) -> Table: ...
    def proximal(self, z: Vector, u: Vector, step: Any, inside: Any) -> Table: ...
    def with_slope(self, u: Vector, start: Any, inside: Any) -> Vector: ...
    def conjugate(
        self, u: Vector, start: Any, inside: Any, slopes: Table, conjugates: Table
    ) -> Table: ...
