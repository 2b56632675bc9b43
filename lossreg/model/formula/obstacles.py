"""Why no native solver takes a problem whose terms are formulas."""

from dataclasses import dataclass

from lossreg.model.problem import Problem
from lossreg.model.regularizer import UserFunction
from lossreg.model.user_loss import UserLoss


@dataclass(frozen=True, eq=False)
class UnderivedFunction(UserFunction):
    obstacle: str = ""


def obstacles(problem: Problem) -> list[str]:
    """For each formula that has no facts, a statement of why."""
    budgets = (budget.penalty for budget in problem.region.budgets)
    terms: list[object] = [problem.user_loss]
    for penalty in (problem.fixed, problem.varying, *budgets):
        terms += [each.function for each in penalty.written]
    return [
        f"lossreg cannot derive {each.term!r}: {each.obstacle}"
        for each in terms
        if isinstance(each, UserLoss | UnderivedFunction) and each.obstacle
    ]
