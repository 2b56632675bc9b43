from lossreg.arrays import Matrix

class Columns:
    n_rows: int
    n_columns: int
    mean_entries: float

def columns_of(matrix: Matrix) -> Columns: ...
