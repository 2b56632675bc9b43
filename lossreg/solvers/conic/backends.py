"""What each CVXPY backend can take, and how to ask it for accuracy."""

import math
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cache
from typing import Any

from lossreg.cvx import Expression, cp
from lossreg.solvers.conic.formulation import Formulation


class Cone(IntEnum):
    """Kinds of problem. A backend that takes one takes all before it."""

    LINEAR = 0
    QUADRATIC = 1
    SECOND_ORDER = 2
    EXPONENTIAL = 3


_NEEDS = {
    Cone.QUADRATIC: "is quadratic",
    Cone.SECOND_ORDER: "needs a second-order cone",
    Cone.EXPONENTIAL: "needs an exponential cone",
}


@dataclass(frozen=True)
class Backend:
    cone: Cone = Cone.EXPONENTIAL
    time_option: tuple[str, ...] = ()  # The keys that lead to its time limit, if it has one.
    options: Mapping[str, Any] = field(default_factory=dict)
    integer_cone: Cone | None = None  # With integer variables, where that is less than ``cone``.
    integer_options: Mapping[str, Any] = field(default_factory=dict)
    seed_option: str | None = None  # A search that rounding defeats may pass in another order.


# In the order in which "auto" tries them. Of any other backend, CVXPY is the judge.
_BACKENDS = {
    "CLARABEL": Backend(
        Cone.EXPONENTIAL,
        ("time_limit",),
        {"tol_gap_abs": 1e-10, "tol_gap_rel": 1e-10, "tol_feas": 1e-10, "accept_unknown": True},
    ),
    "ECOS": Backend(
        Cone.EXPONENTIAL, (), {"abstol": 1e-9, "reltol": 1e-9, "feastol": 1e-9, "max_iters": 300}
    ),
    "SCS": Backend(
        Cone.EXPONENTIAL,
        ("time_limit_secs",),
        {"eps_abs": 1e-8, "eps_rel": 1e-8, "max_iters": 20_000},
    ),
    "HIGHS": Backend(
        Cone.QUADRATIC,
        ("time_limit",),
        integer_cone=Cone.LINEAR,
        integer_options={"mip_feasibility_tolerance": 1e-9, "mip_rel_gap": 0, "mip_abs_gap": 0},
        seed_option="random_seed",
    ),
    "OSQP": Backend(
        Cone.QUADRATIC, ("time_limit",), {"eps_abs": 1e-8, "eps_rel": 1e-8, "max_iter": 20_000}
    ),
    "SCIPY": Backend(
        Cone.LINEAR,
        ("scipy_options", "time_limit"),
        {"scipy_options": {"method": "highs"}},
        integer_options={"scipy_options": {"method": "highs", "mip_rel_gap": 0}},
    ),
    "SCIP": Backend(Cone.SECOND_ORDER, ("scip_params", "limits/time")),
    "GUROBI": Backend(Cone.SECOND_ORDER, ("TimeLimit",), integer_options={"MIPGap": 0}),
    "CPLEX": Backend(Cone.SECOND_ORDER, ("cplex_params", "timelimit")),
    "MOSEK": Backend(Cone.EXPONENTIAL, ("mosek_params", "MSK_DPAR_OPTIMIZER_MAX_TIME")),
}


@cache
def installed() -> list[str]:
    names = cp.installed_solvers()
    return [name for name in _BACKENDS if name in names] + sorted(set(names) - set(_BACKENDS))


def integer_cone(name: str) -> Cone | None:
    """What the backend takes beside integer variables, or None if it takes none of those."""
    backend = _BACKENDS.get(name, Backend())
    if name not in cp.reductions.solvers.defines.INSTALLED_MI_SOLVERS:
        return None
    return backend.cone if backend.integer_cone is None else backend.integer_cone


def integer_tries(name: str, chosen: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """The user's options, and then those for another try if the search fails."""
    seed = _BACKENDS.get(name, Backend()).seed_option
    return [chosen] if seed is None or seed in chosen else [chosen, {**chosen, seed: 1}]


def integer_gap(name: str, program: Any) -> float:
    """By how much a solved program's value may be above its optimum, on the backend's word."""
    stats = program.solver_stats.extra_stats
    if name == "HIGHS":
        return float(stats.objective_function_value - stats.mip_dual_bound)
    if name == "SCIP":
        return float(stats["model"].getPrimalbound() - stats["model"].getDualbound())
    return 0.0 if program.status == cp.OPTIMAL else math.inf


def declines(name: str, form: Formulation, timed: bool, limit: Cone | None = None) -> str | None:
    """Why the backend cannot take the problem, or None if it can."""
    backend = _BACKENDS.get(name, Backend())
    needs = [("the loss", cone_of(form.loss)), ("the penalty", cone_of(form.penalty))]
    needs += [("a constraint", _constraint_cone(constraint)) for constraint in form.constraints]
    for what, cone in needs:
        if cone > (backend.cone if limit is None else limit):
            return f"{what} {_NEEDS[cone]}"
    return "it has no time limit" if timed and not backend.time_option else None


def options_for(
    name: str, seconds: float | None, chosen: Mapping[str, Any], integer: bool = False
) -> dict[str, Any]:
    """Our defaults, under the user's ``chosen`` options, with the time limit."""
    backend = _BACKENDS.get(name, Backend())
    ours = {**backend.options, **(backend.integer_options if integer else {})}
    options = deepcopy({**ours, **chosen})  # CVXPY changes nested options in place.
    if seconds is not None:
        inner = options
        for key in backend.time_option[:-1]:
            inner = inner.setdefault(key, {})
        inner[backend.time_option[-1]] = seconds
    return options


def cone_of(expression: Expression) -> Cone:
    if expression.is_pwl():
        return Cone.LINEAR
    if any(atom in cp.atoms.EXP_ATOMS for atom in expression.atoms()):
        return Cone.EXPONENTIAL
    return Cone.QUADRATIC if expression.is_qpwa() else Cone.SECOND_ORDER


def _constraint_cone(constraint: Any) -> Cone:
    cone = max(map(cone_of, constraint.args))
    return Cone.SECOND_ORDER if cone == Cone.QUADRATIC else cone
