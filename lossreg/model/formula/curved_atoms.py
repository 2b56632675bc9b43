"""Further atoms without linear or quadratic pieces. Each is the CVXPY atom of that meaning."""

from typing import Any, final

import numpy as np

from lossreg.cvx import Expression, cp
from lossreg.model.formula.atoms import Atom
from lossreg.model.formula.nodes import Tail
from lossreg.model.formula.univariate import Operation


@final
class XExp(Atom):
    """``x * exp(x)``. CVXPY calls it convex only where it knows that x is not negative."""

    operation = Operation.X_EXP

    def at(self, *values: Any) -> Any:
        return values[0] * np.exp(values[0])

    def of_expressions(self, *args: Expression) -> Expression:
        return cp.xexp(*args)

    def moving_tail(self, *inner: Tail) -> Tail:
        return Tail(np.inf, 0.0)


@final
class Logistic(Atom):
    operation = Operation.LOGISTIC

    def at(self, *values: Any) -> Any:
        (x,) = values
        return np.log1p(np.exp(-np.abs(x))) + np.maximum(x, 0.0)

    def of_expressions(self, *args: Expression) -> Expression:
        return cp.logistic(*args)

    def moving_tail(self, *inner: Tail) -> Tail:
        slope, level, _ = inner[0]
        return Tail.where(slope > 0, Tail(slope, level), Tail(0.0, 0.0))


@final
class Log(Atom):
    operation = Operation.LOG
    limits_domain = True

    def at(self, *values: Any) -> Any:
        return np.log(*values)

    def of_expressions(self, *args: Expression) -> Expression:
        return cp.log(*args)

    def moving_tail(self, *inner: Tail) -> Tail:
        return Tail.where(inner[0].slope > 0, Tail(0.0, np.inf), Tail(-np.inf, 0.0))


@final
class Hypot(Atom):
    """The Euclidean norm of its two arguments."""

    operation = Operation.HYPOT
    is_homogeneous = True

    def at(self, *values: Any) -> Any:
        return np.hypot(*values)

    def of_expressions(self, *args: Expression) -> Expression:
        return cp.norm(cp.vstack(args), 2, axis=0)

    def moving_tail(self, *inner: Tail) -> Tail:
        x, y = inner
        slope = np.hypot(x.slope, y.slope)
        return Tail(slope, (x.slope * x.level + y.slope * y.level) / slope)

    @property
    def is_smooth(self) -> bool:
        """Its kink is out of reach if an argument is a constant other than zero."""
        return super().is_smooth and any(arg.is_nonzero_constant for arg in self.args)


@final
class LogAddExp(Atom):
    """``log(exp(x) + exp(y))``."""

    operation = Operation.LOG_ADD_EXP

    def at(self, *values: Any) -> Any:
        return np.logaddexp(*values)

    def of_expressions(self, *args: Expression) -> Expression:
        return cp.log_sum_exp(cp.vstack(args), axis=0)

    def moving_tail(self, *inner: Tail) -> Tail:
        x, y = inner
        parallel = Tail(x.slope, np.logaddexp(x.level, y.level))
        return Tail.where(x.slope == y.slope, parallel, x.maximum(y)._replace(is_reached=False))


@final
class RelativeEntropy(Atom):
    """``x * log(x / y)``. It is finite at the edge of its domain, where x is 0."""

    operation = Operation.RELATIVE_ENTROPY
    is_smooth = False
    limits_domain = True

    def at(self, *values: Any) -> Any:
        x, y = values
        inside = np.where(x > 0, x * np.log(np.divide(x, y)), 0.0)
        return np.where((x >= 0) & (y >= 0), inside, np.nan)

    def of_expressions(self, *args: Expression) -> Expression:
        return cp.rel_entr(*args)

    def moving_tail(self, *inner: Tail) -> Tail:
        x, y = inner
        ratio = np.divide(x.slope, y.slope)
        both_rise = Tail(x.slope * np.log(ratio), x.level * (np.log(ratio) + 1) - y.level * ratio)
        only_y_rises = Tail(0.0, np.where(x.level > 0, -np.inf, 0.0), x.level == 0)
        inside = Tail.where(x.slope > 0, both_rise, only_y_rises)
        return Tail.where((x.slope >= 0) & (y.slope > 0), inside, Tail(np.inf, 0.0))
