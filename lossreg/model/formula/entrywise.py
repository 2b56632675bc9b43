"""A penalty's formula without pieces, where it is one function of each coefficient."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from lossreg.arrays import Indices, Table
from lossreg.model.formula.general import GeneralSum
from lossreg.model.regularizer import Regularizer


class EntrywiseFormula(NamedTuple):
    """Row i adds ``weight * h(factor * theta[entries[i]] - shift)``. No entry has two rows.

    The whole sum is multiplied by ``factors[0] + lam * factors[1]``.
    """

    function: GeneralSum
    entries: Indices
    links: Table  # For each row: the factor, the shift, a point of the domain of h, and the weight.
    factors: tuple[float, float]

    @classmethod
    def of(cls, fixed: Regularizer, varying: Regularizer) -> "EntrywiseFormula | None":
        """None unless the two penalties have one formula without pieces, which is of this kind."""
        found = [
            (term.function, term.matrix, factors)
            for penalty, factors in [(fixed, (1.0, 0.0)), (varying, (0.0, 1.0))]
            for term in penalty.composites
            if isinstance(term.function, GeneralSum)
        ]
        if len(found) != 1:
            return None
        function, matrix, factors = found[0]
        matrix = sp.csr_array(matrix, copy=True)
        matrix.eliminate_zeros()
        if np.any(np.diff(matrix.indptr) != 1) or np.bincount(matrix.indices).max() > 1:
            return None
        links = np.broadcast_arrays(matrix.data, function.y, function.term.inside, function.weight)
        return cls(function, matrix.indices, np.column_stack(links), factors)


def has_curved_formula(penalty: Regularizer) -> bool:
    """Whether some term is a formula without pieces."""
    return any(isinstance(term.function, GeneralSum) for term in penalty.composites)
