from collections.abc import Sequence

from lossreg.arrays import Indices, Table, Vector
from lossreg.model.pieces import Pieces

class Envelopes:
    count: int
    table: Table
    steps: Vector
    multipliers: Vector
    def __init__(self, terms: list[tuple[Pieces, int]]) -> None: ...

class GroupEnvelopes:
    count: int
    weights: Vector
    def __init__(self, elements: Envelopes, starts: Sequence[int] | Indices) -> None: ...
