from lossreg.arrays import Vector

class ModelSolver:
    size: int
    includes_loss: bool
    def multipliers(self) -> Vector: ...
