import numpy as np
from numpy.typing import NDArray

from lossreg.arrays import Table

def substitute(factor: Table, pivots: NDArray[np.intc], table: Table) -> None: ...
