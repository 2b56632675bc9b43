"""The numbers that multiply terms, and the symbol ``lam``."""

from dataclasses import dataclass, replace
from typing import NoReturn, final

from lossreg.data.numbers import is_number, non_negative, positive
from lossreg.terms.frozen import code


def refuse_expression(term: object) -> NoReturn:
    raise TypeError(
        f"{term!r} is a lossreg term, which neither a CVXPY Parameter nor an expression can "
        "multiply. Use lossreg's lam, or build the CVXPY expression with "
        "(lam * penalty).expr(coef, lam=parameter)."
    )


def is_expression(value: object) -> bool:
    return type(value).__module__.startswith("cvxpy.")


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
        if is_expression(other):
            refuse_expression(self)
        if not isinstance(other, Multiplier):
            return NotImplemented
        if self.has_lam and other.has_lam:
            raise ValueError("lam can multiply a penalty only once.")
        number = non_negative(self.number * other.number, "A multiplier")
        return Multiplier(number, self.has_lam or other.has_lam)

    def __rmul__(self, other: float) -> "Multiplier":
        return self.__mul__(other)

    def __float__(self) -> float:
        """CVXPY calls this on whatever one of its expressions is multiplied by."""
        refuse_expression(self)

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
