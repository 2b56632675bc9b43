"""Which cones a program needs, and which of them a backend takes, as CVXPY says."""

from enum import Enum
from functools import cache
from typing import Any

from lossreg.cvx import Expression, cp
from lossreg.solvers.conic.formulation import Formulation


class Cone(Enum):
    """Each value says what a term that needs the cone is like."""

    LINEAR = "is linear"
    QUADRATIC = "is quadratic"
    SECOND_ORDER = "needs a second-order cone"
    EXPONENTIAL = "needs an exponential cone"
    SEMIDEFINITE = "needs a semidefinite cone"


@cache
def takes(name: str, cone: Cone, integer: bool = False) -> bool:
    """Whether CVXPY can hand the backend a small program with this cone."""
    x = cp.Variable(2, integer=integer)
    objective = {
        Cone.LINEAR: cp.sum(x),
        Cone.QUADRATIC: cp.sum_squares(x),
        Cone.SECOND_ORDER: cp.norm(x),
        Cone.EXPONENTIAL: cp.sum(cp.exp(x)),
        Cone.SEMIDEFINITE: cp.lambda_max(cp.diag(x)),
    }[cone]
    try:
        cp.Problem(cp.Minimize(objective), [x >= 0]).get_problem_data(name)
    except cp.SolverError:
        return False
    return True


def missing(name: str, form: Formulation, integer: bool = False) -> str | None:
    """The first need of the program that the backend does not meet, in words."""
    needs = [("the loss", cone_of(form.loss)), ("the penalty", cone_of(form.penalty))]
    needs += [("a constraint", _cone_of_constraint(each)) for each in form.constraints]
    lacking = (f"{what} {cone.value}" for what, cone in needs if not takes(name, cone, integer))
    return next(lacking, None)


def cone_of(expression: Expression) -> Cone:
    """The least widely supported cone that the expression needs."""
    if any(isinstance(each, cp.transforms.indicator) for each in expression.args):
        return Cone.EXPONENTIAL  # As for the running sums of exponentials over risk sets.
    if expression.is_pwl():
        return Cone.LINEAR
    if any(atom in cp.atoms.PSD_ATOMS for atom in expression.atoms()):
        return Cone.SEMIDEFINITE
    if any(atom in cp.atoms.EXP_ATOMS for atom in expression.atoms()):
        return Cone.EXPONENTIAL
    return Cone.QUADRATIC if expression.is_qpwa() else Cone.SECOND_ORDER


def _cone_of_constraint(constraint: Any) -> Cone:
    kinds = cp.constraints
    own = {
        kinds.SOC: Cone.SECOND_ORDER,
        kinds.ExpCone: Cone.EXPONENTIAL,
        kinds.PSD: Cone.SEMIDEFINITE,
    }
    cones = [own.get(type(constraint), Cone.LINEAR), *map(cone_of, constraint.args)]
    cone = max(cones, key=list(Cone).index)
    return Cone.SECOND_ORDER if cone is Cone.QUADRATIC else cone
