import numpy as np
from numpy.typing import NDArray

def upper_factor(table: NDArray[np.float64]) -> NDArray[np.float64]: ...
