import pickle

import cvxpy as cp
import numpy as np
import pytest
from formulas import noisy_data
from scipy.special import expit

import lossreg as lr
from lossreg import L1, L2, Bounds, Linear, Logistic, Poisson, Squared, lam

X, Y = noisy_data(2, n=40)


def test_a_fit_describes_itself(diabetes):
    fit = (Squared() + lam * L1()).fit(*diabetes, lam=700)
    assert (fit.lam, fit.solver, fit.classes) == (700, "homotopy", None)
    assert fit.selected == ["bmi", "bp", "s5"]
    assert (Squared() + 700 * L1()).fit(diabetes[0].to_numpy(), diabetes[1]).selected == [2, 3, 8]
    assert fit.to_frame().set_index("name")["coef"]["bmi"] == fit.coef[2]
    assert "3 of 10 columns" in repr(fit)
    copy = pickle.loads(pickle.dumps(fit))
    assert (
        np.array_equal(copy.predict(diabetes[0]), fit.predict(diabetes[0]))
        and copy.cross_check().ok
    )


@pytest.mark.parametrize(
    ("loss", "steepness"), [(Logistic(), 1), (lr.BinomialDeviance(), 2), (lr.Exponential(), 2)]
)
def test_probabilities(loss, steepness):
    fit = (loss + L2()).fit(X, Y > 1)
    positive = expit(steepness * (fit.intercept + X @ fit.coef))
    np.testing.assert_allclose(fit.predict_proba(X), np.column_stack([1 - positive, positive]))


def test_predictions_of_other_losses():
    fit = Poisson().fit(X, np.round(np.abs(Y)))
    np.testing.assert_allclose(fit.predict(X), np.exp(fit.intercept + X @ fit.coef))
    with pytest.raises(ValueError, match="estimates no probabilities"):
        (lr.Hinge() + L2()).fit(X, Y > 1).predict_proba(X)
    with pytest.raises(ValueError, match="X has 4 columns, but the model was fitted on 5"):
        fit.predict(X[:, :4])


@pytest.mark.parametrize("solver", ["auto", "homotopy", "CLARABEL"])
def test_refit_is_the_loss_alone_on_the_selected_columns(solver):
    fit = (Squared() + 40 * L1()).subject_to(L1() <= 0.4).fit(X, Y, solver=solver)
    assert 0 < len(fit.selected) < 5
    expected = np.linalg.lstsq(np.column_stack([np.ones(40), X[:, fit.selected]]), Y)
    refit = fit.refit()
    assert refit.selected == fit.selected and refit.lam is None
    np.testing.assert_allclose([refit.intercept, *refit.coef[fit.selected]], expected[0])
    assert refit.objective == pytest.approx(expected[1][0])
    assert (Squared() + 1e6 * L1()).fit(X, Y, solver=solver).refit().intercept == pytest.approx(
        Y.mean()
    )


def test_refit_keeps_bounds_and_linear():
    constraints = Bounds(upper=0.3), Linear(np.ones(5), lower=0.5, upper=0.5)
    fit = (Squared() + 40 * L1()).subject_to(*constraints).fit(X, Y)
    refit = fit.refit()
    assert refit.coef.sum() == pytest.approx(0.5) and refit.coef.max() <= 0.3
    assert set(refit.selected) <= set(fit.selected) and refit.objective < fit.objective


@pytest.mark.parametrize("scale", [1e-8, 1e8])
@pytest.mark.parametrize("loss", [Squared(), lr.Huber(), lr.Absolute()], ids=repr)
def test_constraints_far_from_the_scale_of_y(loss, scale):
    fit = loss.subject_to(Bounds(-0.5, 1), Linear(np.ones(5), 1, 1)).fit(X, scale * Y)
    assert fit.status == "optimal" and fit.coef.sum() == pytest.approx(1, abs=1e-9)


@pytest.mark.parametrize(
    "constraints",
    [
        [Bounds(lower=1), Bounds(upper={3: 0})],
        [Bounds(upper=0.1), Linear(np.ones(5), lower=1)],
        [Bounds(lower=1), L1() <= 1],
        [Bounds(lower=1), L2() <= 0],
        [lambda coef: [coef[0] >= 1, cp.norm(coef) <= 0.5]],
    ],
)
@pytest.mark.parametrize("solver", ["auto", "SCS"])
def test_an_infeasible_problem_says_so(constraints, solver):
    with pytest.raises(ValueError, match="infeasible"):
        (Squared() + L1()).subject_to(*constraints).fit(X, Y, solver=solver)


@pytest.mark.parametrize("loss", [Logistic(), lr.Exponential(), lr.BinomialDeviance()], ids=repr)
def test_separable_classes_have_no_minimizer(loss):
    y = X[:, 1] > 0
    for objective in [loss, loss + L1(weights={1: 0}), loss.subject_to(Bounds(lower=0))]:
        with pytest.raises(ValueError, match=r"no minimizer.* separable"):
            objective.fit(X, y)
    for objective in [
        loss + 1e-3 * L1(),
        loss.subject_to(Bounds(upper={1: 0})),
        loss.subject_to(L2() <= 50),
    ]:
        assert objective.fit(X, y).status == "optimal"


def test_partial_separation_has_no_minimizer_either():
    rare = np.column_stack([X, (Y > 1) & (np.arange(40) < 9)])
    with pytest.raises(ValueError, match=r"no minimizer.*\(5\)"):
        Logistic().fit(rare, Y > 1)
    with pytest.raises(ValueError, match="no minimizer"):
        Poisson().fit(rare, np.where(rare[:, 5], 0, 3))
    with pytest.raises(ValueError, match="no minimizer"):
        (Poisson() + L1()).fit(X, np.zeros(40))
    assert lr.Hinge().fit(X, X[:, 1] > 0).objective == pytest.approx(0, abs=1e-10)


class MyHinge(lr.Loss):
    classification = True

    def expr(self, y, f):
        return cp.pos(1 - cp.multiply(y, f))


class MyHuber(lr.Loss):
    def __init__(self, delta):
        self.delta = delta

    def expr(self, y, f):
        return cp.huber(y - f, self.delta)


class MyL1(lr.Penalty):
    def expr(self, coef):
        return cp.norm1(coef)


@pytest.mark.parametrize(
    ("mine", "built_in", "y", "solver"),
    [
        (MyHinge() + lam * L1(), lr.Hinge() + lam * L1(), np.where(Y > 1, "b", "a"), "HIGHS"),
        (MyHuber(2).mean() + lam / 40 * MyL1(), lr.Huber(2).mean() + lam / 40 * L1(), Y, "auto"),
        (
            (Squared() + lam * L2()).subject_to(MyL1() <= 1),
            (Squared() + lam * L2()).subject_to(L1() <= 1),
            Y,
            "auto",
        ),
        (
            (Squared() + lam * L1()).subject_to(lambda b: [b >= 0]),
            (Squared() + lam * L1()).subject_to(Bounds(0)),
            Y,
            "auto",
        ),
    ],
)
def test_user_written_terms_match_their_built_in_twins(mine, built_in, y, solver):
    options = {"standardize": True, "sample_weight": np.linspace(0.5, 1.5, 40)}
    fit, twin = (
        mine.fit(X, y, lam=6, solver=solver, **options),
        built_in.fit(X, y, lam=6, **options),
    )
    assert (fit.status, fit.gap) == ("unverified", None) and fit.selected == twin.selected
    assert fit.objective == pytest.approx(twin.objective, rel=1e-7) and fit.cross_check().ok
    assert mine.compile(X, y, lam=6, **options).problem.solve(solver="CLARABEL") == pytest.approx(
        twin.objective
    )


def test_user_written_terms_have_paths():
    mine, twin = ((MyHuber(2) + lam * MyL1()).path(X, Y), (lr.Huber(2) + lam * L1()).path(X, Y))
    assert not mine.exact and mine.lambdas[0] == pytest.approx(twin.lambdas[0], rel=1e-3)
    np.testing.assert_allclose(mine.coefs, twin.coefs_at(mine.lambdas), atol=1e-4)
    assert mine.at(norm=0.5).lam == pytest.approx(twin.at(norm=0.5).lam, rel=1e-4)


def test_user_written_terms_are_values():
    objective = MyHuber(2) + lam * MyL1()
    assert repr(objective) == "MyHuber(delta=2) + lam * MyL1()"
    assert objective == pickle.loads(pickle.dumps(objective)) != MyHuber(3) + lam * MyL1()


@pytest.mark.parametrize(
    ("expr", "message"),
    [
        (lambda self, y, f: cp.sum_squares(y - f), "one entry per row"),
        (lambda self, y, f: cp.sqrt(cp.abs(y - f)), "not convex"),
        (lambda self, y, f: y - f, "no minimizer"),
    ],
)
def test_a_wrong_expr_is_named(expr, message):
    with pytest.raises(ValueError, match=message):
        type("Mine", (lr.Loss,), {"expr": expr})().fit(X, Y)


class MySquared(lr.Loss):
    def expr(self, y, f):
        return cp.square(y - f)


@pytest.mark.parametrize(("shift", "scale"), [(1e9, 1), (0, 1e9), (1e9, 1e8), (0, 1e-9)])
def test_a_user_written_loss_far_from_unit_scale(shift, scale):
    y = shift + scale * Y
    fit = (MySquared() + 9 * scale * L1()).fit(X, y, solver="CLARABEL")
    twin = (Squared() + 9 * scale * L1()).fit(X, y)
    np.testing.assert_allclose(fit.predict(X), twin.predict(X), rtol=0, atol=1e-6 * scale)
    assert fit.objective == pytest.approx(twin.objective, rel=1e-7)


def test_a_user_written_loss_is_rescaled_only_if_that_changes_nothing():
    class Relative(lr.Loss):
        def expr(self, y, f):
            return cp.abs(y - f) / y

    y = 100 + 20 * Y
    for mine, twin, weight in [(MyHuber(9), lr.Huber(9), None), (Relative(), lr.Absolute(), 1 / y)]:
        expected = twin.fit(X, y, sample_weight=weight).objective
        assert mine.fit(X, y).objective == pytest.approx(expected, rel=1e-7)
