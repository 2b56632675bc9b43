"""``fit.attempts`` is the whole truth: nothing optimizes without showing there."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from formulas import noisy_data

import lossreg as lr
from lossreg import L1, lam
from lossreg.errors import PathError
from lossreg.results.certificate import with_bound
from lossreg.results.solution import Solution
from lossreg.solvers.descent.solver import Descent
from lossreg.solvers.homotopy.solver import Homotopy
from lossreg.solvers.lagrangian.solver import Lagrangian

X, Y = noisy_data(0, n=50)
LABELS = Y > 1
LOGISTIC = lr.Logistic() + lam * L1()
PATHS = [
    (lr.Squared() + lam * L1(), Y),
    (lr.Absolute() + lam * L1(), Y),
    (LOGISTIC, LABELS),
    (lr.Squared() + lam * lr.SortedL1(), Y),
    (lr.Squared() + lam * lr.Dantzig(), Y),
]


def solvers(fit):
    return [each.solver for each in fit.attempts]


def zeroed(path):
    vertices = path._curve.vertices
    curve = replace(path._curve, vertices=replace(vertices, values=0 * vertices.values))
    return replace(path, _curve=curve)


@pytest.mark.parametrize(("objective", "y"), PATHS, ids=lambda value: str(value)[:30])
def test_the_repair_of_a_wrong_path_is_recorded(objective, y):
    path = objective.path(X, y, lam_min=1.0)
    value = path.lambdas[-1]
    right, repaired = path.at(value), zeroed(path).at(value)
    np.testing.assert_allclose(right.coef, path.coefs[-1], atol=1e-12)
    assert repaired.status == "optimal" and repaired.objective == pytest.approx(right.objective)
    stored, *later = repaired.attempts
    assert stored.solver == right.solver and stored.reason is not None
    assert later[0].solver == "polish" and later[-1].reason is None


def test_a_repair_is_recorded_where_a_criterion_reads_the_path():
    path = zeroed(LOGISTIC.path(X, LABELS, lambdas=[2.0]))
    assert solvers(path.select("bic"))[:2] == ["descent", "polish"]


def test_reading_a_right_path_solves_nothing():
    path = LOGISTIC.path(X, LABELS, lambdas=[4.0, 2.0])
    fit = path.at(2.0)
    assert fit.attempts == (("descent", None),)
    np.testing.assert_array_equal(fit.coef, path.coefs[1])


@pytest.mark.parametrize(
    "objective", [lr.Absolute() + lam * L1(), lr.Squared() + lam * lr.Dantzig()]
)
def test_the_polish_of_a_backends_answer_is_recorded(objective):
    fit = objective.fit(X, Y, lam=3, solver="HIGHS")
    assert fit.solver == "HIGHS" and solvers(fit) == ["HIGHS", "polish"]
    assert fit.attempts[0].reason is not None and fit.attempts[1].reason is None
    stored = objective.path(X, Y, lambdas=[5, 3], solver="HIGHS").at(3)
    assert stored.attempts[0] == fit.attempts[0] and "polish" in solvers(stored)


def test_a_backend_that_is_cut_short_is_not_polished():
    with pytest.warns(UserWarning, match="gap"):
        fit = lr.Absolute().fit(X, Y, solver="SCS", solver_options={"max_iters": 2})
    assert solvers(fit) == ["SCS"]


@pytest.mark.parametrize("solver", ["auto", "descent"])
def test_the_method_of_multipliers_goes_on_from_where_descent_stalls(solver, monkeypatch, spy):
    grid = [4.0, 3.0, 2.0]
    right = LOGISTIC.path(X, LABELS, lambdas=grid)
    solve, stalled = Descent.solve, []

    def along(descent, lambdas, start=None):
        for value in lambdas:
            found = solve(descent, value)
            if value == 3:
                found = with_bound(Solution(found.problem, value, 0.9 * found.theta, found.solver))
                stalled.append(found)
            yield found

    monkeypatch.setattr(Descent, "along", along)
    resumed = spy(Lagrangian, "resume")
    path = LOGISTIC.path(X, LABELS, lambdas=grid, solver=solver)
    np.testing.assert_allclose(path.coefs, right.coefs, atol=1e-4)
    assert [arguments[1] for arguments, _ in resumed] == stalled
    assert [solvers(path.at(value)) for value in grid] == [
        ["descent"],
        ["descent", "lagrangian"],
        ["descent"],
    ]


def test_an_infeasible_limit_is_found_without_another_solver():
    held = np.array([0.4, 0, 0, 0, 0])
    turnover = lr.Penalty.from_formula(lambda w: cp.norm1(w - held))
    simplex = lr.Squared().subject_to(lr.Bounds(0), lr.Linear(np.ones(5), 1, 1))
    assert simplex.subject_to(turnover <= 0.61).fit(X, Y, solver="lagrangian").status == "optimal"
    with pytest.raises(ValueError, match="infeasible"):
        simplex.subject_to(turnover <= 0.59).fit(X, Y, solver="lagrangian")


def test_the_next_solver_takes_the_rest_of_a_grid_that_one_leaves(monkeypatch):
    right = LOGISTIC.path(X, LABELS, lambdas=[4.0, 2.0])
    along = Descent.along
    monkeypatch.setattr(Descent, "along", lambda self, values, *_: along(self, values[:1]))
    path = LOGISTIC.path(X, LABELS, lambdas=[4.0, 2.0])
    np.testing.assert_allclose(path.coefs, right.coefs, atol=1e-4)
    assert solvers(path.at(2.0)) == ["descent", "lagrangian"]


def test_an_exact_path_that_cannot_start_warns_only_those_who_wanted_one(monkeypatch):
    def fail(*_):
        raise PathError("It cannot start.")

    monkeypatch.setattr(Homotopy, "path", fail)
    objective = lr.Absolute() + lam * L1()
    with pytest.warns(UserWarning, match="on a grid instead"):
        objective.path(X, Y)
    with pytest.warns(UserWarning, match="on a grid instead"):
        objective.path(X, Y, lambdas=[3, 1], solver="homotopy")
    best = objective.cv(X, Y, cv=3).best
    assert best.status == "optimal" and best.attempts[0] == ("homotopy", "It cannot start.")
