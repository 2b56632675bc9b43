"""``Loss + lam * Penalty``: how terms add and scale."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, final

from lossreg.calls import Solvable
from lossreg.cvx import Expression
from lossreg.data.columns import Columns
from lossreg.data.dataset import Dataset
from lossreg.data.numbers import is_number, non_negative
from lossreg.data.planning import Plan
from lossreg.memo import shared
from lossreg.model.losses import RowLoss
from lossreg.model.problem import ConvexProblem, Problem
from lossreg.plotting.axes import Axes
from lossreg.terms.expansions import Expander, plan_of
from lossreg.terms.frozen import Value, code
from lossreg.terms.matrices import read_map
from lossreg.terms.multiplier import Multiplier, is_expression, refuse_expression
from lossreg.terms.shapes import plot_loss, plot_penalty
from lossreg.text import printable

_LARGEST_FORCED_SIZE = 100.0  # Beyond this multiple of y's, constraints set the unit of the fit.
_LONGEST_LABEL = 200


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
        constraints = ours._constraints + theirs._constraints
        total = Objective(ours._loss or theirs._loss, penalties, constraints)
        return total.expand(*ours._expansions, *theirs._expansions)

    __radd__ = __add__

    def __mul__(self, factor: "float | Multiplier") -> "Objective":
        if is_expression(factor):
            refuse_expression(self)
        if not (is_number(factor) or isinstance(factor, Multiplier)):
            return NotImplemented
        return self._rescaled(lambda multiplier: multiplier * factor)

    __rmul__ = __mul__

    def __truediv__(self, divisor: float) -> "Objective":
        return self._rescaled(lambda multiplier: multiplier / divisor)

    def __float__(self) -> float:
        """CVXPY calls this on whatever one of its expressions is multiplied by."""
        refuse_expression(self)

    def __neg__(self) -> "Objective":
        return self * -1

    def __sub__(self, other: "Term") -> "Objective":
        raise ValueError(f"{other!r} cannot be subtracted: a multiplier must be non-negative.")

    def __le__(self, limit: float) -> "Limit":
        ours = self._as_objective()
        if not ours._is_penalty or any(m.has_lam for m, _ in ours._penalties):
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
        return replace(ours, _loss=loss, _penalties=penalties)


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

    def expand(self, *expansions: Expander) -> "Objective":
        """The objective on columns that are made from those of X.

        It takes ``Spline``, ``Bands``, ``Interaction`` and ``Impute``.
        """
        ours = self._as_objective()
        expanded = replace(ours, _expansions=ours._expansions + expansions)
        expanded._plan()  # It raises for anything else, and for a conflict.
        return expanded

    def _plan(self) -> Plan | None:
        return plan_of(self._as_objective()._expansions)

    def _is_classifier(self) -> bool:
        return bool(self._scaled_loss().loss.classification)

    def _row_loss(self) -> RowLoss:
        return self._scaled_loss().loss._of_row()

    def _needs_all_rows(self) -> str | None:
        ours = self._as_objective()
        limited = [each.penalties for each in ours._constraints if isinstance(each, Limit)]
        for _, penalty in chain(ours._penalties, *limited):
            if penalty._is_count or penalty._stands_alone:
                return f"{penalty!r} takes a Dask input with Squared() only"
            if not penalty._is_known:
                return f"{penalty!r} is solved by a CVXPY backend"
        if not all(isinstance(each, Constraint) for each in ours._constraints):
            return "a function as a constraint is solved by a CVXPY backend"
        return self._row_loss().why_not_smooth()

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
        ours = self._as_objective()
        scaled = self._scaled_loss()
        factor = scaled.multiplier.number / (data.weight.sum() if scaled.is_mean else 1.0)
        written = shared((repr, self), self.__repr__)  # Weights for many columns make it slow.
        label = printable(written, _LONGEST_LABEL)
        loss = self._row_loss().for_outputs() if data.columns.outputs else self._row_loss()
        problem: Problem = ConvexProblem.unpenalized(label, data, loss, factor)
        problem = problem if written == label else replace(problem, full_label=written)
        for multiplier, penalty in ours._penalties:
            problem = penalty._added(penalty._leaving_out(problem), multiplier)
        for constraint in ours._constraints:
            if isinstance(constraint, Constraint):
                problem = constraint.apply(problem)
            else:
                problem = problem.within(problem.region.with_function(constraint, problem.outputs))
        forced = problem.region.forced_size
        if forced > _LARGEST_FORCED_SIZE:
            problem = problem.rescaled(problem.scaling._replace(stretch=forced))
        for _, penalty in ours._penalties:
            problem = penalty._finish(problem)
        if problem.loss.is_lazy and not problem.is_known:
            raise ValueError(
                f"X is a Dask collection, which {self!r} cannot take: it is solved by a CVXPY "
                "backend. If the data fit in memory, pass X.compute()."
            )
        return problem


@dataclass(frozen=True)
class ScaledLoss:
    loss: Any  # A Loss.
    multiplier: Multiplier = field(default_factory=Multiplier)
    is_mean: bool = False

    def __repr__(self) -> str:
        return self.multiplier.before(f"{self.loss!r}.mean()" if self.is_mean else repr(self.loss))


@final
@dataclass(frozen=True, eq=False, repr=False)
class Objective(Model):
    """One loss, any penalties, and any constraints. Made by adding and scaling terms."""

    _loss: ScaledLoss | None
    _penalties: tuple[tuple[Multiplier, Any], ...] = ()
    _constraints: tuple[Constraint | Callable[[Expression], Any], ...] = ()
    _expansions: tuple[Expander, ...] = ()

    def _as_objective(self) -> "Objective":
        return self

    @property
    def _is_penalty(self) -> bool:
        """Whether it is a sum of penalties, and nothing else."""
        return not (self._loss or self._constraints or self._expansions)

    def expr(self, *arguments: Any, **named: Any) -> Expression:
        """For penalties, ``expr(coef, lam=None)`` is their sum, and ``lam`` may be a Parameter.

        For a scaled or averaged loss, ``expr(y, f)`` has one entry per row, and sums to the loss.
        """
        if self._constraints or self._expansions or (self._loss and self._penalties):
            raise ValueError(
                f"expr is for a loss alone, or for penalties alone, not for {self!r}. Add the "
                "expressions of its parts, or use compile(X, y)."
            )
        if self._loss is None:
            return self._penalty_expr(*arguments, **named)
        rows = self._loss.loss.expr(*arguments, **named)
        return self._loss.multiplier.number / (rows.size if self._loss.is_mean else 1) * rows

    def _penalty_expr(self, coef: Expression, lam: Any = None) -> Expression:
        has_lam = any(multiplier.has_lam for multiplier, _ in self._penalties)
        if has_lam and lam is None:
            raise ValueError(
                f"{self!r} needs a value for lam: call expr(coef, lam=...) with a number or a "
                "cvxpy.Parameter(nonneg=True)."
            )
        if not has_lam and lam is not None:
            raise ValueError(f"{self!r} has no lam to set. Multiply a penalty by the symbol lam.")
        if is_expression(lam) and not (lam.is_constant() and lam.is_nonneg() and lam.size == 1):
            raise ValueError("lam must be a number, or a scalar cvxpy.Parameter(nonneg=True).")
        lam = lam if lam is None or is_expression(lam) else non_negative(lam, "lam")
        return sum(m.number * (lam if m.has_lam else 1) * p.expr(coef) for m, p in self._penalties)

    def of(self, D: Any) -> "Objective":
        """For a sum of penalties: each of them, of ``D @ coef``."""
        if not self._is_penalty:
            raise ValueError(f"of(D) applies to penalties alone, not to {self!r}.")
        matrix = read_map(D)
        return Objective(None, tuple((m, penalty._of(matrix)) for m, penalty in self._penalties))

    def around(self, center: Any) -> "Objective":
        """For a sum of penalties: each of them, of ``coef - center``."""
        if not self._is_penalty:
            raise ValueError(f"around(center) applies to penalties alone, not to {self!r}.")
        return Objective(None, tuple((m, penalty.around(center)) for m, penalty in self._penalties))

    def __eq__(self, other: object) -> bool:
        return vars(self) == vars(other._as_objective()) if isinstance(other, Term) else False

    __hash__ = Term.__hash__

    def __repr__(self) -> str:
        parts = [repr(self._loss)] if self._loss else []
        text = " + ".join(parts + [m.before(repr(penalty)) for m, penalty in self._penalties])
        calls = ""
        if self._expansions:
            calls += f".expand({', '.join(map(repr, self._expansions))})"
        if self._constraints:
            names = [getattr(each, "__name__", None) or repr(each) for each in self._constraints]
            calls += f".subject_to({', '.join(names)})"
        is_bare = not self._penalties and self._loss and self._loss.multiplier == Multiplier()
        return f"({text}){calls}" if calls and not is_bare else text + calls


@final
@dataclass(frozen=True, eq=False, repr=False)
class Limit(Constraint):
    """``penalty <= limit``."""

    penalties: tuple[tuple[Multiplier, Any], ...]
    limit: float

    def apply(self, problem: Problem) -> Problem:
        for _, penalty in self.penalties:
            problem = penalty._leaving_out(problem)
        return self.penalties[0][1]._limited(problem, self)

    def __bool__(self) -> bool:
        raise TypeError(f"{self!r} is a constraint for subject_to, and neither true nor false.")

    def __repr__(self) -> str:
        return f"{Objective(None, self.penalties)!r} <= {code(self.limit)}"
