"""The base class of the losses, and a loss from a formula."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, final

from lossreg.cvx import Expression, opaque
from lossreg.data.labels import read_signs
from lossreg.data.numbers import as_vector
from lossreg.model.formula.loss import FormulaLoss
from lossreg.model.losses import RowLoss
from lossreg.model.user_loss import UserLoss, read_link
from lossreg.terms.algebra import Model, Objective, ScaledLoss
from lossreg.terms.frozen import formula_label, require_formula


class Loss(Model):
    """The sum over rows of ``sample_weight`` times a convex function of the fitted value.

    To write your own, use ``from_formula``. A subclass that defines ``expr`` is solved by a CVXPY
    backend. It may set ``classification`` and ``link``, as ``from_formula`` takes them.

    >>> import cvxpy as cp
    >>> class Tube(Loss):
    ...     def expr(self, y, f):
    ...         return cp.pos(cp.abs(y - f) - 0.5)
    >>> Tube().fit([[0], [1], [2]], [0, 2, 1]).status
    'unverified'
    """

    classification: ClassVar[bool] = False
    link: ClassVar[str] = "identity"

    @staticmethod
    def from_formula(
        formula: Callable[[Any, Expression], Expression],
        *,
        classification: bool = False,
        link: str = "identity",
        name: str | None = None,
    ) -> "Loss":
        """A loss with native solvers and a proof, derived from its CVXPY formula.

        Args:
            formula: From y, a NumPy array, and the fitted values f to the loss of each row.
            classification: If True, y holds two labels, which the formula receives as -1 and +1.
            link: ``"identity"``, ``"log"`` or ``"logit"``. ``predict`` applies its inverse to f.
            name: What results and messages call the loss.

        >>> import cvxpy as cp
        >>> tube = Loss.from_formula(lambda y, f: cp.pos(cp.abs(y - f) - 0.5))
        >>> tube.fit([[0], [1], [2]], [0, 2, 1]).status
        'optimal'
        """
        return LossFromFormula(formula, classification, link, name)

    @abstractmethod
    def expr(self, y: Any, f: Expression) -> Expression:
        """The loss of each row, as a CVXPY vector."""

    def _as_objective(self) -> "Objective":
        return Objective(ScaledLoss(self))

    def _of_row(self) -> RowLoss:
        """What solvers know of it. A built-in loss states its own facts."""
        return self if isinstance(self, RowLoss) else UserLoss(self)


@final
@dataclass(frozen=True, eq=False, repr=False)
class LossFromFormula(Loss):
    formula: Callable[[Any, Expression], Expression]
    classification: bool = False  # type: ignore[misc]
    link: str = "identity"  # type: ignore[misc]
    name: str | None = None

    def __post_init__(self) -> None:
        require_formula(self.formula, "y, f")
        if not isinstance(self.link, str) or self.classification not in (True, False):
            raise TypeError("link must be a name, and classification must be True or False.")
        read_link(self)

    def expr(self, y: Any, f: Expression) -> Expression:
        return self.formula(read_signs(y) if self.classification else as_vector(y, "y"), opaque(f))

    def _of_row(self) -> RowLoss:
        return FormulaLoss(self)

    def __repr__(self) -> str:
        return formula_label("Loss", self.formula, self.name)
