"""Running a CVXPY backend: its options for accuracy and time, and what its result means."""

import math
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, NamedTuple

from lossreg.clock import Clock, OutOfTimeError
from lossreg.cvx import Expression, cp
from lossreg.solvers.conic import cones
from lossreg.solvers.conic.formulation import Formulation

_SHORTEST_LIMIT = 1e-3  # Seconds. Some backends read a limit of zero as none.


@dataclass(frozen=True)
class Backend:
    """What CVXPY does not say about a backend. The functions read the backend's own result."""

    time_option: tuple[str, ...] = ()  # The keys that lead to its time limit in seconds.
    options: Mapping[str, Any] = field(default_factory=dict)
    integer_options: Mapping[str, Any] = field(default_factory=dict)
    integer_gap: Callable[[Any], float] | None = None  # Its best value minus its dual bound.
    # Options for a search that rounding defeats. Each leaves its dual bound valid.
    retries: tuple[Mapping[str, Any], ...] = ()
    was_interrupted: Callable[[Any], bool] | None = None  # For one that catches Ctrl-C itself.
    ignores_ctrl_c: bool = False  # If so, it runs on a thread that Ctrl-C can leave behind.


def _ecos_was_interrupted(result: Any) -> bool:
    """Interrupted before its first step, it gives one of its codes for an inaccurate answer."""
    code = result["info"]["exitFlag"]
    return code == -4 or (code >= 10 and result["info"]["iter"] == 0)


_ECOS = {"abstol": 1e-9, "reltol": 1e-9, "feastol": 1e-9}

# "auto" tries them in this order. Any other installed backend runs with its own defaults.
_BACKENDS = {
    "CLARABEL": Backend(
        ("time_limit",),
        {"tol_gap_abs": 1e-10, "tol_gap_rel": 1e-10, "tol_feas": 1e-10, "accept_unknown": True},
        ignores_ctrl_c=True,
    ),
    "ECOS": Backend(options={**_ECOS, "max_iters": 300}, was_interrupted=_ecos_was_interrupted),
    "SCS": Backend(
        ("time_limit_secs",),
        {"eps_abs": 1e-8, "eps_rel": 1e-8, "max_iters": 20_000},
        was_interrupted=lambda result: result["info"]["status_val"] == -5,
    ),
    "HIGHS": Backend(
        ("time_limit",),
        integer_options={"mip_feasibility_tolerance": 1e-9, "mip_rel_gap": 0, "mip_abs_gap": 0},
        integer_gap=lambda result: (
            result["info"].objective_function_value - result["info"].mip_dual_bound
        ),
        retries=({"presolve": "off"}, {"random_seed": 1}, {"mip_feasibility_tolerance": 1e-7}),
    ),
    "OSQP": Backend(
        ("time_limit",),
        {"eps_abs": 1e-8, "eps_rel": 1e-8, "max_iter": 20_000},
        was_interrupted=lambda result: result.info.status == "interrupted",
    ),
    "SCIPY": Backend(
        ("scipy_options", "time_limit"),
        {"scipy_options": {"method": "highs"}},
        {"scipy_options": {"mip_rel_gap": 0}},
        integer_gap=lambda result: result["fun"] - result["mip_dual_bound"],
    ),
    "SCIP": Backend(
        ("scip_params", "limits/time"),
        integer_gap=lambda result: (
            result["model"].getPrimalbound() - result["model"].getDualbound()
        ),
        was_interrupted=lambda result: result["model"].getStatus() == "userinterrupt",
    ),
    "GUROBI": Backend(
        ("TimeLimit",),
        integer_options={"MIPGap": 0},
        integer_gap=lambda result: result["model"].ObjVal - result["model"].ObjBound,
        was_interrupted=lambda result: result["model"].Status == 11,
    ),
    "CPLEX": Backend(
        ("cplex_params", "timelimit"),
        integer_options={
            "cplex_params": {"mip.tolerances.mipgap": 0, "mip.tolerances.absmipgap": 0}
        },
        integer_gap=lambda result: (
            result["model"].solution.get_objective_value()
            - result["model"].solution.MIP.get_best_objective()
        ),
    ),
    "MOSEK": Backend(
        ("mosek_params", "MSK_DPAR_OPTIMIZER_MAX_TIME"),
        integer_options={"mosek_params": {"MSK_DPAR_MIO_TOL_REL_GAP": 0.0}},
    ),
    "COPT": Backend(
        ("TimeLimit",),
        integer_options={"RelGap": 0, "AbsGap": 0},
        integer_gap=lambda result: result["model"].BestObj - result["model"].BestBnd,
        was_interrupted=lambda result: result["model"].status == 10,
    ),
    "XPRESS": Backend(("timelimit",), integer_options={"miprelstop": 0}),
    "GLOP": Backend(("time_limit_sec",)),
    "PDLP": Backend(("time_limit_sec",)),
    "ECOS_BB": Backend(
        integer_options={"mi_abs_eps": 1e-8, "mi_rel_eps": 1e-8},
        was_interrupted=lambda result: result["info"]["exitFlag"] == -4,
    ),
}


class Outcome(NamedTuple):
    """If ``has_point``, the program's variables hold the backend's answer."""

    status: str
    has_point: bool = False
    result: Any = None  # As the backend gave it.


@cache
def installed() -> list[str]:
    names = cp.installed_solvers()
    return [name for name in _BACKENDS if name in names] + sorted(set(names) - set(_BACKENDS))


def described(name: str) -> Backend:
    return _BACKENDS.get(name, Backend())


def declines(name: str, form: Formulation, clock: Clock, integer: bool = False) -> str | None:
    """Why the backend cannot take the program, or None if it can."""
    if reason := cones.missing(name, form, integer):
        return reason
    if clock.is_limited and not described(name).time_option:
        return "lossreg knows no option that limits its time, so it cannot keep to time_limit"
    return None


def program(objective: Expression, constraints: list[Any]) -> Any:
    """A CVXPY problem for ``run``."""
    from lossreg.cvx_classes import Program

    return Program(cp.Minimize(objective), constraints)


def run(name: str, program: Any, chosen: Mapping[str, Any], clock: Clock) -> Outcome:
    """Solve with our options, overridden by those that the user has ``chosen``."""
    backend = described(name)
    program.was_interrupted = backend.was_interrupted
    try:
        if clock.is_limited:
            # No option limits CVXPY's compiling. The program keeps the result for the solve.
            clock.call(partial(program.get_problem_data, name), math.inf)
        options = _options(backend, program.is_mixed_integer(), chosen, clock)
        solve = partial(program.solve, solver=name, **options)
        if backend.ignores_ctrl_c:
            clock.with_overtime().call(solve, math.inf, daemon=True)
        else:
            solve()
    except OutOfTimeError:
        return Outcome(cp.USER_LIMIT)
    except cp.SolverError as error:
        return Outcome(str(error).split(" Try another")[0])
    return Outcome(program.status, program.status in cp.settings.SOLUTION_PRESENT, program.result)


def is_infeasible(constraints: list[Any], clock: Clock) -> bool:
    """Decide it from the constraints alone, since a hard objective can mislead a backend."""
    for name in ("CLARABEL", "SCS"):  # The first can stall on a region that is nearly empty.
        status = run(name, program(0, constraints), {}, clock).status
        if status in (cp.INFEASIBLE, cp.INFEASIBLE_INACCURATE):
            return True
        if status != cp.USER_LIMIT or clock.expired:
            break
    return False


def _options(
    backend: Backend, is_integer: bool, chosen: Mapping[str, Any], clock: Clock
) -> dict[str, Any]:
    """Each option once: the user's value or else ours, and the shorter of two time limits.

    Several backends take an option either directly or in a dict such as ``highs_options``.
    """
    nested = {
        option: value
        for group in chosen.values()
        if isinstance(group, dict)
        for option, value in group.items()
    }
    theirs = {option: value for option, value in chosen.items() if option not in nested}
    given = theirs | nested
    ours = _merged(backend.options, backend.integer_options if is_integer else {})
    options = _merged(_without(ours, _names_of_values(given)), theirs)
    if not clock.is_limited:
        return options
    *groups, time_option = backend.time_option
    seconds = max(clock.left, _SHORTEST_LIMIT)
    if 0 < given.get(time_option, math.inf) < seconds:
        return options
    limit: dict[str, Any] = {time_option: seconds}
    for group in groups:
        limit = {group: limit}
    return _merged(_without(options, [time_option]), limit)


def _names_of_values(options: Mapping[str, Any]) -> list[str]:
    return [name for name, value in options.items() if not isinstance(value, dict)]


def _without(options: Mapping[str, Any], names: Container[str]) -> dict[str, Any]:
    return {
        name: _without(value, names) if isinstance(value, dict) else value
        for name, value in options.items()
        if name not in names
    }


def _merged(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> dict[str, Any]:
    """Nested dicts are merged into new ones, since CVXPY changes them. Other values are shared."""
    merged = dict(ours)
    for key, value in theirs.items():
        merged[key] = _merged(ours.get(key, {}), value) if isinstance(value, dict) else value
    return merged
