from lossreg.arrays import Table, Vector
from lossreg.model.pieces import Pieces

class Envelopes:
    count: int
    table: Table
    steps: Vector
    multipliers: Vector
    def __init__(self, terms: list[tuple[Pieces, int]]) -> None: ...
