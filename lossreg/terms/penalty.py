"""The base class of the penalties, and those of a formula, a linear map or a center."""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, final

import scipy.sparse as sp

from lossreg.cvx import Expression, cp, of_table, opaque
from lossreg.data.columns import Columns
from lossreg.data.linear_map import LinearMap
from lossreg.data.outputs import OutputColumns
from lossreg.memo import shared
from lossreg.model.arguments import LimitArgument
from lossreg.model.centred import around
from lossreg.model.composite import Composite
from lossreg.model.formula.expressions import UnderivedError
from lossreg.model.formula.obstacles import UnderivedFunction
from lossreg.model.formula.penalty import read_penalty
from lossreg.model.problem import Problem
from lossreg.model.regularizer import Regularizer, UserFunction
from lossreg.terms.algebra import Limit, Objective, Term
from lossreg.terms.center import Center
from lossreg.terms.frozen import formula_label, require_formula
from lossreg.terms.matrices import ColumnMap, read_map
from lossreg.terms.multiplier import Multiplier


class Penalty(Term):
    """A convex function of the coefficients.

    To write your own, use ``from_formula``. A subclass that defines ``expr`` is solved by a CVXPY
    backend.
    """

    _stands_alone: ClassVar[bool] = False
    _is_count: ClassVar[bool] = False

    @abstractmethod
    def expr(self, coef: Expression) -> Expression:
        """The penalty as a CVXPY scalar."""

    @staticmethod
    def from_formula(
        formula: Callable[[Expression], Expression], *, name: str | None = None
    ) -> "Penalty":
        """A penalty from any convex CVXPY formula of ``coef``.

        Sums of norms and of functions of one linear combination get native solvers and a proof.

        >>> import cvxpy as cp
        >>> from lossreg import Squared
        >>> upwards = Penalty.from_formula(lambda coef: cp.sum(cp.pos(coef)))
        >>> (Squared() + 2 * upwards).fit([[1, 0], [0, 1]], [3, -2], fit_intercept=False).coef
        array([ 2., -2.])
        """
        return PenaltyFromFormula(formula, name)

    def _of(self, D: ColumnMap) -> "Penalty":
        self._require_convex("of(D)")
        return MappedPenalty(self, D)

    def of(self, D: Any) -> "Penalty":
        """The penalty of ``D @ coef``. ``D`` is ``Differences``, a matrix, or a frame by name.

        >>> from lossreg import L1, Squared
        >>> fused = Squared() + 2 * L1().of([[1, -1]])
        >>> fused.fit([[1, 0], [0, 1]], [3, 2], fit_intercept=False).coef
        array([2.5, 2.5])
        """
        return self._of(read_map(D))

    def around(self, center: Any) -> "Penalty":
        """The penalty of ``coef - center``, which shrinks towards that point.

        ``center`` is a sequence, a mapping by name (others 0), or a fitted model.

        >>> from lossreg import L1, Squared
        >>> objective = Squared() + 2 * L1().around([1, 1])
        >>> objective.fit([[1, 0], [0, 1]], [3, 0.5], fit_intercept=False).coef
        array([2., 1.])
        """
        self._require_convex("around(center)")
        return CentredPenalty(self, Center(center))

    def _require_convex(self, use: str) -> None:
        if self._is_count or self._stands_alone:
            raise ValueError(f"{use} needs a convex function of the coefficients, not {self!r}.")
        self._require_finite(use)

    def _regularizer(self, columns: Columns) -> Regularizer:
        return _written(UserFunction(self, _shaped(self.expr, columns)), len(columns))

    def _built_expr(self, coef: Expression) -> Expression:
        """The ``expr`` of a penalty that has a ``_regularizer`` of its own."""
        is_table = coef.ndim == 2 and min(coef.shape) > 1 and self._acts_by_row(coef.shape[0])
        if is_table:
            columns = OutputColumns.of(Columns(range(coef.shape[0])), tuple(range(coef.shape[1])))
        else:
            columns = Columns(range(coef.size))
        return self._regularizer(columns).expr(opaque(cp.vec(coef, order="C" if is_table else "F")))

    @property
    def _is_known(self) -> bool:
        return type(self)._regularizer is not Penalty._regularizer

    def _acts_by_row(self, rows: int) -> bool:
        """Whether a matrix of so many rows has one for each column, as with several outputs."""
        return True

    def _named_columns(self) -> Sequence[Hashable]:
        """Columns that it could apply to, for a plot without data."""
        return range(2)

    def _leaving_out(self, problem: Problem) -> Problem:
        """The problem with the columns of infinite weight held at zero."""
        return problem

    def _require_finite(self, use: str) -> None:
        """Raise if a weight is infinite, which this use cannot express."""

    def _added(self, problem: Problem, multiplier: Multiplier) -> Problem:
        part = self._regularizer(problem.data.columns).times(multiplier.number)
        return problem.with_penalty(part, multiplier.has_lam)

    def _limited(self, problem: Problem, limit: "Limit") -> Problem:
        """The problem under a limit on a sum of penalties, of which this is one."""
        columns = problem.data.columns
        parts = [penalty._regularizer(columns).times(m.number) for m, penalty in limit.penalties]
        penalty = sum(parts[1:], parts[0])
        region = problem.region.with_budget(problem.converted(penalty), limit.limit)
        is_budget = len(region.budgets) > len(problem.region.budgets)
        argument = LimitArgument(len(problem.region.budgets) if is_budget else penalty)
        return problem.within(region.with_argument(argument))

    def _finish(self, problem: Problem) -> Problem:
        """The problem that is meant, given the one in which this is an ordinary penalty."""
        return problem

    def _as_objective(self) -> "Objective":
        return Objective(None, ((Multiplier(), self),))


@final
@dataclass(frozen=True, eq=False, repr=False)
class PenaltyFromFormula(Penalty):
    formula: Callable[[Expression], Expression]
    name: str | None = None

    def __post_init__(self) -> None:
        require_formula(self.formula, "coef")

    def expr(self, coef: Expression) -> Expression:
        return self.formula(opaque(coef))

    def _regularizer(self, columns: Columns) -> Regularizer:
        read = partial(read_penalty, self, _shaped(self.formula, columns), len(columns))
        try:
            return shared((self, len(columns), len(columns.outputs)), read)
        except UnderivedError as error:
            formula = _shaped(self.expr, columns)
            return _written(UnderivedFunction(self, formula, obstacle=str(error)), len(columns))

    def __repr__(self) -> str:
        return formula_label("Penalty", self.formula, self.name)


@dataclass(frozen=True, eq=False, repr=False)
class ComposedPenalty(Penalty):
    """Another penalty, of an affine function of the coefficients."""

    penalty: Penalty

    def expr(self, coef: Expression) -> Expression:
        return self._built_expr(coef)

    @property
    def _is_known(self) -> bool:
        return self.penalty._is_known


@final
@dataclass(frozen=True, eq=False, repr=False)
class MappedPenalty(ComposedPenalty):
    D: ColumnMap

    def _regularizer(self, columns: Columns) -> Regularizer:
        matrix = self.D.matrix(columns.base)
        if not matrix.shape[0]:
            return Regularizer.zero(len(columns))
        try:
            return self.penalty._regularizer(columns.like(matrix.shape[0])).of(
                columns.for_each_output(matrix)
            )
        except ValueError as error:
            raise ValueError(
                f"In {self!r}, the {matrix.shape[0]} rows of D take the place of the columns of X. "
                f"{error}"
            ) from error

    def _named_columns(self) -> Sequence[Hashable]:
        return self.D.named_columns()

    def __repr__(self) -> str:
        return f"{self.penalty!r}.of({self.D!r})"


@final
@dataclass(frozen=True, eq=False, repr=False)
class CentredPenalty(ComposedPenalty):
    center: Center

    def _regularizer(self, columns: Columns) -> Regularizer:
        return around(self.penalty._regularizer(columns), self.center.penalized(columns))

    def _named_columns(self) -> Sequence[Hashable]:
        return max(self.penalty._named_columns(), self.center.named_columns(), key=len)

    def __repr__(self) -> str:
        return f"{self.penalty!r}.around({self.center!r})"


def _written(function: UserFunction, size: int) -> Regularizer:
    identity = LinearMap(sp.eye_array(size, format="csr"))
    return replace(Regularizer.zero(size), written=(Composite(function, identity),))


def _shaped(
    formula: Callable[[Expression], Expression], columns: Columns
) -> Callable[[Expression], Expression]:
    return partial(of_table, formula, (len(columns.outputs),)) if columns.outputs else formula
