from lossreg.arrays import Vector
from lossreg.model.pieces import Pieces

class Envelopes:
    count: int
    steps: Vector
    multipliers: Vector
    def __init__(self, terms: list[tuple[Pieces, int]]) -> None: ...
