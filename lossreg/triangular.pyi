import numpy as np
from numpy.typing import NDArray

from lossreg.arrays import Matrix, Table

def substitute(factor: Table, pivots: NDArray[np.intc], table: Table) -> None: ...
def solve_sparse(triangle: Matrix, right: Table, lower: bool) -> Table: ...
