from typing import Any

from lossreg.arrays import Indices, Matrix, Vector

def centred_columns(
    X: Matrix, rows: Indices, share: Vector, intercept: bool
) -> tuple[Matrix, Vector, Vector]: ...
def scale_columns(values: Vector, starts: Any, factors: Vector) -> None: ...
