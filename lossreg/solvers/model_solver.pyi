class ModelSolver:
    size: int
    includes_loss: bool
