"""``Loss + lam * Penalty``: how terms add and scale."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, final

import scipy.sparse as sp

from lossreg.calls import Solvable
from lossreg.cvx import Expression
from lossreg.data.columns import Columns
from lossreg.data.dataset import Dataset
from lossreg.data.linear_map import LinearMap
from lossreg.data.numbers import is_number, non_negative, positive
from lossreg.model.composite import Composite
from lossreg.model.losses import RowLoss
from lossreg.model.problem import ConvexProblem, Problem
from lossreg.model.regularizer import Regularizer, UserFunction
from lossreg.model.user_loss import UserLoss
from lossreg.plotting.axes import Axes
from lossreg.terms.frozen import Value, code
from lossreg.terms.shapes import plot_loss, plot_penalty
from lossreg.text import printable

_OUTSIZED = 100.0
_LONGEST_LABEL = 200


@final
@dataclass(frozen=True)
class Multiplier:
    """A non-negative number, or such a multiple of the symbol ``lam``."""

    number: float = 1.0
    has_lam: bool = False

    __array_ufunc__ = None  # NumPy's numbers then leave their products to us.

    def __mul__(self, other: "float | Multiplier") -> "Multiplier":
        if is_number(other):
            other = Multiplier(non_negative(other, "A multiplier"))
        if not isinstance(other, Multiplier):
            return NotImplemented
        if self.has_lam and other.has_lam:
            raise ValueError("lam can multiply a penalty only once.")
        number = non_negative(self.number * other.number, "A multiplier")
        return Multiplier(number, self.has_lam or other.has_lam)

    def __rmul__(self, other: float) -> "Multiplier":
        return self.__mul__(other)

    def __truediv__(self, divisor: float) -> "Multiplier":
        return replace(self, number=self.number / positive(divisor, "A divisor"))

    def __neg__(self) -> "Multiplier":
        return self * -1

    def __repr__(self) -> str:
        if self.has_lam:
            return "lam" if self.number == 1 else f"{code(self.number)} * lam"
        return code(self.number)

    def before(self, term: str) -> str:
        return term if self == Multiplier() else f"{self!r} * {term}"


lam = Multiplier(has_lam=True)
"""The symbol for what a path varies. ``fit(..., lam=3)`` gives it a value."""


class Constraint(Value, ABC):
    @abstractmethod
    def apply(self, problem: Problem) -> Problem:
        """The problem with this constraint added."""


class Term(Value, ABC):
    """Anything that adds and scales. The result is always an ``Objective``."""

    __array_ufunc__ = None

    @abstractmethod
    def _as_objective(self) -> "Objective": ...

    def plot(self, ax: Axes | None = None) -> Axes:
        """The shape of a loss on one row, or the unit ball of penalties in two coefficients."""
        ours = self._as_objective()
        if ours._loss and ours._penalties:
            raise ValueError(
                f"{self!r} has no one shape. Plot its loss or its penalty, or path(X, y).plot()."
            )
        if ours._loss:
            factor = ours._loss.multiplier.number
            return plot_loss(ax, ours._row_loss(), factor, ours._is_classifier(), repr(self))
        for _, term in ours._penalties:
            term._require_finite("a plot")
        parts = [(m.number, penalty._regularizer) for m, penalty in ours._penalties]
        columns = Columns(
            max((penalty._named_columns() for _, penalty in ours._penalties), key=len)
        )
        is_count = any(penalty._is_count for _, penalty in ours._penalties)
        penalty = [make(columns).times(number) for number, make in parts]
        return plot_penalty(ax, sum(penalty[1:], penalty[0]), is_count, columns, repr(self))

    def __hash__(self) -> int:
        """The same for a bare term and the objective that equals it. Users' terms need no hash."""
        ours = self._as_objective()
        loss = ours._loss and (type(ours._loss.loss), ours._loss.multiplier)
        return hash((loss, *((multiplier, type(term)) for multiplier, term in ours._penalties)))

    def __add__(self, other: "Term | int") -> "Objective":
        ours = self._as_objective()
        if not isinstance(other, Term):
            return ours if is_number(other) and other == 0 else NotImplemented  # sum() starts at 0.
        theirs = other._as_objective()
        if ours._loss and theirs._loss:
            raise ValueError(
                f"An objective takes one loss, but this has two losses: {ours._loss!r} and "
                f"{theirs._loss!r}."
            )
        penalties = ours._penalties + theirs._penalties
        for _, penalty in penalties:
            if penalty._stands_alone and len(penalties) > 1:
                raise ValueError(f"{penalty!r} combines with no other penalty.")
        return Objective(
            ours._loss or theirs._loss, penalties, ours._constraints + theirs._constraints
        )

    __radd__ = __add__

    def __mul__(self, factor: "float | Multiplier") -> "Objective":
        if not (is_number(factor) or isinstance(factor, Multiplier)):
            return NotImplemented
        return self._rescaled(lambda multiplier: multiplier * factor)

    __rmul__ = __mul__

    def __truediv__(self, divisor: float) -> "Objective":
        return self._rescaled(lambda multiplier: multiplier / divisor)

    def __neg__(self) -> "Objective":
        return self * -1

    def __sub__(self, other: "Term") -> "Objective":
        raise ValueError(f"{other!r} cannot be subtracted: a multiplier must be non-negative.")

    def __le__(self, limit: float) -> "Limit":
        ours = self._as_objective()
        if ours._loss or ours._constraints or any(m.has_lam for m, _ in ours._penalties):
            raise ValueError(f"Only penalties, without lam, can be limited, not {self!r}.")
        if any(penalty._stands_alone for _, penalty in ours._penalties):
            raise ValueError(f"{self!r} has no value of its own to limit. Limit L1() instead.")
        if len({penalty._is_count for _, penalty in ours._penalties}) > 1:
            raise ValueError(f"L0() cannot share a limit with a convex penalty, as in {self!r}.")
        return Limit(ours._penalties, non_negative(limit, f"The limit on {self!r}"))

    def _rescaled(self, change: Callable[[Multiplier], Multiplier]) -> "Objective":
        ours = self._as_objective()
        loss = ours._loss and replace(ours._loss, multiplier=change(ours._loss.multiplier))
        if loss and loss.multiplier.has_lam:
            raise ValueError(f"lam multiplies penalties, never the loss {ours._loss!r}.")
        penalties = tuple((change(multiplier), penalty) for multiplier, penalty in ours._penalties)
        return Objective(loss, penalties, ours._constraints)


class Model(Term, Solvable):
    """A term that can be solved: a bare loss, or any sum that has one."""

    def mean(self) -> "Objective":
        """The loss divided by the total sample weight."""
        ours = self._as_objective()
        if ours._loss is None or ours._loss.is_mean or ours._penalties:
            raise ValueError(f"mean() applies to a summed loss, as in Squared().mean(): {self!r}.")
        return replace(ours, _loss=replace(ours._loss, is_mean=True))

    def subject_to(self, *constraints: Constraint | Callable[[Expression], Any]) -> "Objective":
        """The objective under ``Bounds``, ``Linear``, ``penalty <= t``, or a function.

        A function takes the CVXPY expression of the coefficients, and returns a list of CVXPY
        constraints.
        """
        for constraint in constraints:
            if not (isinstance(constraint, Constraint) or callable(constraint)):
                raise TypeError(
                    f"{constraint!r} is not a constraint. subject_to takes Bounds(...), "
                    "Linear(...), a limit such as L1() <= 10, or a function of the coefficients."
                )
        ours = self._as_objective()
        return replace(ours, _constraints=ours._constraints + constraints)

    def _is_classifier(self) -> bool:
        return bool(self._scaled_loss().loss.classification)

    def _row_loss(self) -> RowLoss:
        loss = self._scaled_loss().loss
        return loss if isinstance(loss, RowLoss) else UserLoss(loss)

    def _scaled_loss(self) -> "ScaledLoss":
        scaled = self._as_objective()._loss
        if scaled is None:
            raise ValueError(f"{self!r} has no loss. Add one, as in Squared() + {self!r}.")
        if scaled.multiplier.number == 0:
            raise ValueError(
                f"The loss of {self!r} is multiplied by 0, which leaves nothing to fit."
            )
        return scaled

    def _bind(self, data: Dataset) -> Problem:
        ours, scaled = self._as_objective(), self._scaled_loss()
        factor = scaled.multiplier.number / (data.weight.sum() if scaled.is_mean else 1.0)
        label = printable(written := repr(self), _LONGEST_LABEL)
        problem: Problem = ConvexProblem.unpenalized(label, data, self._row_loss(), factor)
        problem = problem if written == label else replace(problem, written=written)
        for multiplier, penalty in ours._penalties:
            problem = penalty._added(penalty._leaving_out(problem), multiplier)
        for constraint in ours._constraints:
            if isinstance(constraint, Constraint):
                problem = constraint.apply(problem)
            else:
                problem = problem.within(problem.region.with_function(constraint))
        if (forced := problem.region.forced_size) > _OUTSIZED:  # Constraints set the fit's size.
            problem = problem.rescaled(problem.scaling._replace(stretch=forced))
        for _, penalty in ours._penalties:
            problem = penalty._finish(problem)
        return problem


class Loss(Model):
    """The sum over rows of ``sample_weight`` times a convex function of the fitted value.

    To write your own, subclass this and define ``expr``. With ``classification = True``, it
    receives y as -1 and +1.

    >>> import cvxpy as cp
    >>> class Tube(Loss):
    ...     def expr(self, y, f):
    ...         return cp.pos(cp.abs(y - f) - 0.5)
    >>> Tube().fit([[0], [1], [2]], [0, 2, 1]).status
    'unverified'
    """

    classification: ClassVar[bool] = False

    @abstractmethod
    def expr(self, y: Any, f: Expression) -> Expression:
        """The loss of each row, as a CVXPY vector."""

    def _as_objective(self) -> "Objective":
        return Objective(ScaledLoss(self))


class Penalty(Term):
    """A convex function of the coefficients. To write your own, subclass it and define ``expr``."""

    _stands_alone: ClassVar[bool] = False
    _is_count: ClassVar[bool] = False

    @abstractmethod
    def expr(self, coef: Expression) -> Expression:
        """The penalty as a CVXPY scalar."""

    def _regularizer(self, columns: Columns) -> Regularizer:
        part = Composite(
            UserFunction(self, self.expr), LinearMap(sp.eye_array(len(columns), format="csr"))
        )
        return replace(Regularizer.zero(len(columns)), composites=(part,))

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
        penalty = problem.converted(sum(parts[1:], parts[0]))
        return problem.within(problem.region.with_budget(penalty, limit.limit))

    def _finish(self, problem: Problem) -> Problem:
        """The problem that is meant, given the one in which this is an ordinary penalty."""
        return problem

    def _as_objective(self) -> "Objective":
        return Objective(None, ((Multiplier(), self),))


@dataclass(frozen=True)
class ScaledLoss:
    loss: Loss
    multiplier: Multiplier = Multiplier()
    is_mean: bool = False

    def __repr__(self) -> str:
        return self.multiplier.before(repr(self.loss) + ".mean()" * self.is_mean)


@final
@dataclass(frozen=True, eq=False, repr=False)
class Objective(Model):
    """One loss, any penalties, and any constraints. Made by adding and scaling terms."""

    _loss: ScaledLoss | None
    _penalties: tuple[tuple[Multiplier, Penalty], ...] = ()
    _constraints: tuple[Constraint | Callable[[Expression], Any], ...] = ()

    def _as_objective(self) -> "Objective":
        return self

    def __eq__(self, other: object) -> bool:
        return vars(self) == vars(other._as_objective()) if isinstance(other, Term) else False

    __hash__ = Term.__hash__

    def __repr__(self) -> str:
        parts = [repr(self._loss)] if self._loss else []
        text = " + ".join(parts + [m.before(repr(penalty)) for m, penalty in self._penalties])
        if not self._constraints:
            return text
        listed = ", ".join(
            getattr(each, "__name__", None) or repr(each) for each in self._constraints
        )
        bare = not self._penalties and self._loss and self._loss.multiplier == Multiplier()
        return f"{text if bare else f'({text})'}.subject_to({listed})"


@final
@dataclass(frozen=True, eq=False, repr=False)
class Limit(Constraint):
    """``penalty <= limit``."""

    penalties: tuple[tuple[Multiplier, Penalty], ...]
    limit: float

    def apply(self, problem: Problem) -> Problem:
        for _, penalty in self.penalties:
            problem = penalty._leaving_out(problem)
        return self.penalties[0][1]._limited(problem, self)

    def __bool__(self) -> bool:
        raise TypeError(f"{self!r} is a constraint for subject_to, and neither true nor false.")

    def __repr__(self) -> str:
        return f"{Objective(None, self.penalties)!r} <= {code(self.limit)}"
