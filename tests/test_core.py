"""The core's interfaces hold for terms unlike the built-in ones, and results say how they arose."""

import ast
import pickle
from dataclasses import dataclass, replace
from pathlib import Path

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from formulas import noisy_data

import lossreg as lr
from lossreg import L1, Squared, lam
from lossreg.errors import BackendError
from lossreg.model.bound_loss import BoundLoss
from lossreg.model.losses import PiecewiseLoss
from lossreg.model.pieces import Pieces
from lossreg.results.certificate import with_bound
from lossreg.solvers.choice import Chooser
from lossreg.solvers.descent.solver import Descent
from lossreg.solvers.settings import Settings

X, Y = noisy_data(0)
SOURCES = {file: file.read_text() for file in Path(lr.__file__).parent.rglob("*.py")}


@dataclass(frozen=True, eq=False)
class Correlated(BoundLoss):
    """Generalized least squares, less a constant. It is not a sum over rows, and is negative."""

    precision: np.ndarray
    y: np.ndarray
    weight: np.ndarray

    def value(self, f):
        return (f - self.y) @ self.precision @ (f - self.y) - 100

    def expr(self, f):
        return cp.quad_form(f - self.y, self.precision) - 100

    def derivatives(self, f):
        return 2 * self.precision @ (f - self.y), 2 * np.diag(self.precision)

    def conjugate(self, u, near):
        return u @ self.y + u @ np.linalg.solve(self.precision, u) / 4 + 100


def correlated_problem():
    problem = (Squared() + lam * L1())._problem(X, Y, None, True, False)
    precision = np.eye(len(Y)) + 0.3 * (np.eye(len(Y), k=1) + np.eye(len(Y), k=-1))
    return replace(problem, loss=Correlated(precision, problem.loss.y, problem.loss.weight))


def by_cvxpy(problem, at):
    theta = cp.Variable(problem.design.shape[1])
    matrix = np.column_stack([problem.fitted(unit) for unit in np.eye(theta.size)])
    penalty = problem.penalty(at).separable.l1 @ cp.abs(theta)
    return cp.Problem(cp.Minimize(problem.loss.expr(matrix @ theta) + penalty)).solve("CLARABEL")


@pytest.mark.parametrize("solver", ["auto", "descent", "CLARABEL"])
def test_a_loss_need_not_be_a_sum_over_rows(solver):
    problem = correlated_problem()
    solution = Chooser(Settings.read(solver, 1e-8, None, None)).solve(problem, 25.0)
    assert solution.is_within(1e-8) and 0 < np.count_nonzero(solution.theta[:-1]) < X.shape[1]
    assert solution.value == pytest.approx(by_cvxpy(problem, 25.0), rel=1e-7)
    assert solution.bound == pytest.approx(solution.value, rel=1e-8)


def test_the_bound_of_a_negative_loss_is_not_raised_to_zero():
    problem = correlated_problem()
    best = Chooser().solve(problem, 25.0)
    poor = with_bound(replace(best, theta=0 * best.theta))
    assert poor.bound < by_cvxpy(problem, 25.0) < poor.value < 0 and not poor.is_within(1e-3)


class OfResidual(lr.Loss, PiecewiseLoss):
    def expr(self, y, f):
        return self.formula(y, f)

    def row_values(self, y, f):
        return self.formula(y, cp.Constant(f)).value


class FivePieces(OfResidual):
    def formula(self, y, f):
        return cp.pos(cp.abs(y - f) - 0.5) + cp.pos(cp.abs(y - f) - 1.5)

    def pieces(self, y):
        return Pieces([y + k for k in (-1.5, -0.5, 0.5, 1.5)], [-2, -1, 0, 1, 2], [0.0] * 5)


class KinkAndCurvature(OfResidual):
    def formula(self, y, f):
        return cp.abs(y - f) + cp.square(y - f)

    def pieces(self, y):
        return Pieces([y], [-1 - 2 * y, 1 - 2 * y], [2.0, 2.0])


@pytest.mark.parametrize(
    ("loss", "declining", "reason"),
    [(FivePieces(), "descent", "kink"), (KinkAndCurvature(), "descent", "kink")],
)
def test_a_solver_declines_a_loss_that_it_would_get_wrong(loss, declining, reason):
    objective, coef, intercept = loss + 2 * L1(), cp.Variable(X.shape[1]), cp.Variable()
    by_hand = cp.sum(loss.formula(Y, X @ coef + intercept)) + 2 * cp.norm1(coef)
    fit = objective.fit(X, Y)
    assert fit.status == "optimal"
    assert fit.objective == pytest.approx(cp.Problem(cp.Minimize(by_hand)).solve("CLARABEL"))
    with pytest.raises(ValueError, match=reason):
        objective.fit(X, Y, solver=declining)


def test_a_first_answer_that_is_proven_is_the_only_attempt():
    fit = (lr.Logistic() + L1()).fit(X, Y > 1)
    assert [tuple(each) for each in fit.attempts] == [("descent", None)]


def test_the_attempts_say_why_a_solver_was_left(monkeypatch):
    expected = (lr.Logistic() + L1()).fit(X, Y > 1)

    def fail(*_):
        raise BackendError("It broke down.")

    monkeypatch.setattr(Descent, "solve", fail)
    fit = (lr.Logistic() + L1()).fit(X, Y > 1)
    assert [tuple(each) for each in fit.attempts] == [
        ("descent", "It broke down."),
        (fit.solver, None),
    ]
    assert fit.solver != "descent" and fit.objective == pytest.approx(expected.objective)
    assert (lr.Logistic() + L1()).fit(X, Y > 1, solver="descent").attempts == fit.attempts
    with pytest.raises(BackendError, match="broke down"):
        (lr.Logistic() + L1()).fit(X, Y > 1, solver="descent", solver_options={"max_iter": 99})


def test_an_unproven_answer_is_recorded_with_its_gap():
    with pytest.warns(UserWarning, match="gap"):
        fit = (lr.Logistic() + L1()).fit(X, Y > 1, solver="descent", solver_options={"max_iter": 1})
    ((solver, reason),) = fit.attempts
    assert solver == "descent" and "gap" in reason


@pytest.mark.parametrize("loss", [Squared(), lr.Poisson(), lr.Logistic()], ids=repr)
def test_a_model_predicts_as_its_fit_does_and_holds_no_rows(loss):
    sizes = []
    for n in [50, 5000]:
        A, y = noisy_data(1, n)
        frame = pd.DataFrame(A, columns=list("abcde")).assign(k=pd.Categorical(np.arange(n) % 3))
        y = np.where(y > 1, "yes", "no") if loss.classification else np.abs(y)
        fit = (loss + L1()).fit(frame, y)
        model = pickle.loads(stored := pickle.dumps(fit.model))
        sizes.append(len(stored))
        assert type(model) is lr.LinearModel and model.selected == fit.selected
        np.testing.assert_array_equal(model.predict(frame.iloc[:, ::-1]), fit.predict(frame))
        matrix = model.design_matrix(frame)
        assert list(matrix.columns) == model.columns and len(model.columns) == len(fit.coef)
        np.testing.assert_allclose(matrix @ fit.coef + fit.intercept, fit.decision_function(frame))
    assert sizes[1] == sizes[0] < 2000


def test_no_code_dispatches_on_the_kind_of_problem_by_isinstance():
    tested = [
        ast.unparse(node.args[1])
        for text in SOURCES.values()
        for node in ast.walk(ast.parse(text))
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "isinstance"
    ]
    assert tested and not [name for name in tested if "Problem" in name]
