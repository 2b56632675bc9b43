from collections.abc import Sequence

from lossreg.solvers.lagrangian.envelopes import Envelopes
from lossreg.solvers.lagrangian.form_terms import FormulaRows, Groups, SortedRows

class WithoutPieces:
    def __init__(
        self,
        elements: Envelopes,
        first: int,
        groups: Sequence[Groups],
        sorted_norms: Sequence[SortedRows],
        formulas: Sequence[FormulaRows],
    ) -> None: ...
