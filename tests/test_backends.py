"""Every loss with every penalty on every backend, against a program written by hand."""

import threading
from functools import cache

import cvxpy as cp
import numpy as np
import pytest
from by_hand import PENALTY_FORMS, minimize
from formulas import KINKED, LOSSES, PENALTIES, PIECEWISE, loss_value, noisy_data, target_for
from hard_cases import cases

import lossreg as lr
from lossreg.solvers.conic import backends

BACKENDS = ["CLARABEL", "ECOS", "OSQP", "SCS", "HIGHS", "SCIP", "SCIPY", "PIQP", "CVXOPT", "GLPK"]
SUMS = [(), *((name,) for name in PENALTIES), ("L1", "L2", "Linf"), ("GroupLasso", "L1")]
X, NUMERIC = noisy_data(1, n=24)
WEIGHTS = np.array([1.0, 1.0, 2.0, 2.0, 0.5])
LAM = 3.0


def can_take(backend, loss, names):
    linear = loss in KINKED and set(names) <= {"L1", "Linf"}
    quadratic = loss in PIECEWISE and "GroupLasso" not in names
    takes = {"SCIPY": linear, "OSQP": quadratic, "HIGHS": quadratic, "SCIP": loss in PIECEWISE}
    takes |= {"GLPK": linear, "PIQP": quadratic, "CVXOPT": loss in PIECEWISE}
    return takes.get(backend, True)


def value(loss, names, coef, intercept):
    penalty = sum(PENALTIES[name][1](coef, WEIGHTS) for name in names)
    return loss_value(loss, X, target_for(loss, NUMERIC), coef, intercept) + LAM * penalty


@cache
def reference(loss, names):
    def penalty(coef):
        return LAM * sum(PENALTY_FORMS[name](coef, WEIGHTS) for name in names)

    return minimize(loss, X, target_for(loss, NUMERIC), penalty)


@pytest.mark.parametrize("backend", [*BACKENDS, "auto"])
@pytest.mark.parametrize("names", SUMS, ids="+".join)
@pytest.mark.parametrize("loss", LOSSES, ids=repr)
@pytest.mark.one_in(5)
def test_every_pair_on_every_backend(loss, names, backend):
    if backend == "ECOS":
        pytest.importorskip("ecos")
    objective = sum((LAM * PENALTIES[name][0](WEIGHTS) for name in names), loss)
    y = target_for(loss, NUMERIC)
    if not can_take(backend, loss, names):
        with pytest.raises(
            ValueError, match=rf"(?s){backend} cannot solve .*: the .* can: .*CLARABEL"
        ):
            objective.fit(X, y, solver=backend)
        return
    fit = objective.fit(X, y, solver=backend.lower())
    coef, intercept = reference(loss, names)
    best = value(loss, names, coef, intercept)
    assert fit.status == "optimal" and backend in (fit.solver, "auto")
    assert fit.objective == pytest.approx(value(loss, names, fit.coef, fit.intercept), rel=1e-12)
    assert fit.objective == pytest.approx(best, rel=1e-7)
    assert 0 <= fit.gap <= 1e-8 * fit.objective and fit.objective - fit.gap <= best
    assert np.all((fit.coef == 0) | (np.abs(fit.coef) > 1e-6))
    if loss not in KINKED:  # The minimizer is unique.
        assert np.array_equal(fit.coef == 0, np.abs(coef) < 1e-6)


@pytest.mark.parametrize("names", SUMS, ids="+".join)
@pytest.mark.parametrize("loss", LOSSES, ids=repr)
def test_compiled_problem_is_in_the_users_units(loss, names):
    objective = sum((lr.lam * PENALTIES[name][0](WEIGHTS) for name in names), loss)
    compiled = objective.compile(X, target_for(loss, NUMERIC))
    assert (compiled.lam is None) == (not names) and compiled.problem.is_dpp()
    if names:
        compiled.lam.value = LAM
    optimum = compiled.problem.solve(solver="CLARABEL")
    assert optimum == pytest.approx(value(loss, names, *reference(loss, names)), rel=1e-6)
    assert optimum == pytest.approx(
        value(loss, names, compiled.coef.value, compiled.intercept.value)
    )


def test_compiled_problem_can_be_extended():
    compiled = (lr.Absolute() + lr.lam * lr.L1()).compile(X, NUMERIC, lam=2)
    extra = [cp.abs(compiled.coef[0] - 3) <= 1, compiled.intercept == 1]
    extended = cp.Problem(compiled.problem.objective, compiled.problem.constraints + extra)
    bounded = (lr.Absolute() + 2 * lr.L1()).subject_to(lr.Bounds({0: 2}, {0: 4}))
    expected = bounded.fit(X, NUMERIC - 1, fit_intercept=False).objective
    assert extended.solve(solver="HIGHS") == pytest.approx(expected, rel=1e-8)


@pytest.mark.parametrize("loss", LOSSES, ids=repr)
def test_loss_expr_is_the_formula(loss):
    y, f = target_for(loss, NUMERIC), X[:, 0] / 2
    np.testing.assert_allclose(loss.expr(y, cp.Constant(f)).value, LOSSES[loss](y, f), atol=1e-12)
    if loss.classification:
        labels = np.where(y > 0, "yes", "no")
        np.testing.assert_allclose(loss.expr(labels, cp.Constant(f)).value, LOSSES[loss](y, f))


@pytest.mark.parametrize("name", PENALTIES)
def test_penalty_expr_is_the_formula(name):
    make, formula = PENALTIES[name]
    expression = make(WEIGHTS).expr(cp.Constant(X[0]))
    assert expression.shape == () and expression.value == pytest.approx(formula(X[0], WEIGHTS))


@pytest.mark.parametrize("backend", ["HIGHS", "SCIPY", "SCIP"])
def test_inferred_bounds_cannot_mislead_a_backend(backend):
    A, y, b = np.array([[1.0], [-1.0]]), np.array([1.0, -1.0]), cp.Variable(1)
    objective = lr.Hinge() + 0.1 * lr.L1()
    assert objective.fit(A, y, solver=backend).objective == pytest.approx(0.1)
    assert objective.compile(A, y).problem.solve(solver=backend) == pytest.approx(0.1)
    for loss in [lr.Hinge(), lr.Absolute(), lr.Quantile()]:
        # Even a fit and coefficients that CVXPY already believes to be zero.
        own = cp.sum(loss.expr(y, 2 * (A @ b))) + 0.1 * lr.L1().expr(2 * (A[:1] @ b))
        assert cp.Problem(cp.Minimize(own)).solve(solver=backend) == pytest.approx(0.1)


@pytest.mark.parametrize("backend", ["CLARABEL", "ECOS", "SCS", "OSQP", "HIGHS"])
@pytest.mark.parametrize("scale", [1e-6, 1.0, 1e6])
def test_the_scale_of_y_does_not_matter(diabetes, r_figures, backend, scale):
    if backend == "ECOS":
        pytest.importorskip("ecos")
    A, y = diabetes[0].to_numpy(), scale * diabetes[1].to_numpy()
    lambdas, coefs = (
        np.array(r_figures["lasso"][key][4:6]).mean(axis=0) for key in ["lambdas", "coefs"]
    )
    fit = (lr.Squared() + scale * lambdas * lr.L1()).fit(A, y, solver=backend)
    np.testing.assert_allclose(fit.coef, scale * coefs, rtol=1e-8)
    ridge = (lr.Squared() + lr.L2()).fit(A, y, solver=backend)
    np.testing.assert_allclose(
        ridge.coef, np.linalg.solve(A.T @ A + np.eye(10), A.T @ y), rtol=1e-8
    )


@pytest.mark.parametrize(
    ("k", "case"), list(enumerate(cases(0))), ids=lambda value: str(value)[:20]
)
def test_hard_cases_are_proven_for_every_loss(k, case):
    _, A, y = case
    for i, loss in enumerate(LOSSES):
        make = list(PENALTIES.values())[(i + k) % len(PENALTIES)][0]
        fit = (loss + 0.5 * make(np.ones(A.shape[1]))).fit(
            A, target_for(loss, y), solver="CLARABEL"
        )
        assert fit.status == "optimal"


def test_a_named_backend_does_the_work(monkeypatch):
    called, solve = [], cp.Problem.solve
    monkeypatch.setattr(
        cp.Problem, "solve", lambda self, **kw: called.append(kw) or solve(self, **kw)
    )
    (lr.Squared() + lr.L1()).fit(X, NUMERIC, solver="scs", solver_options={"alpha": 1.4})
    assert [(options["solver"], options["alpha"]) for options in called] == [("SCS", 1.4)]


@pytest.mark.parametrize(
    ("options", "status"),
    [
        ({"solver": "SCS", "solver_options": {"max_iters": 2}}, "inaccurate"),
        *(
            ({"solver": name, "time_limit": 1e-9}, "time_limit")
            for name in ["CLARABEL", "SCIP", "homotopy"]
        ),
    ],
)
def test_a_solver_that_is_cut_short_says_so(options, status):
    loss = lr.Absolute()
    with pytest.warns(UserWarning, match="proven gap") as caught:
        fit = (loss + LAM * lr.L1(weights=WEIGHTS)).fit(X, NUMERIC, **options)
    assert fit.status == status and caught[0].filename == __file__
    assert fit.gap >= fit.objective - value(loss, ("L1",), *reference(loss, ("L1",))) > 0


def test_unknown_and_unfit_solvers_list_those_that_can():
    lasso, y = lr.Squared() + lr.L1(), NUMERIC
    with pytest.raises(
        ValueError, match=r"(?s)'clarable' .* unknown.* can: homotopy, descent, lagrangian, CLAR"
    ):
        lasso.fit(X, y, solver="clarable")
    with pytest.raises(
        ValueError,
        match=r"OSQP cannot solve Exponential\(\) .*: the loss needs an exponential cone",
    ):
        (lr.Exponential() + 0.5 * lr.L1()).fit(X, y > 1, solver="OSQP")
    with pytest.raises(
        ValueError, match=r"(?s)homotopy cannot .* curved.* can: descent, lagrangian, CLARABEL"
    ):
        (lr.Logistic() + lr.lam * lr.L1()).path(X, y > 1, solver="homotopy")
    with pytest.raises(ValueError, match="a constraint needs a second-order cone"):
        lasso.subject_to(lr.L2() <= 1).fit(X, y, solver="HIGHS")
    with pytest.raises(ValueError, match="takes none"):
        lasso.fit(X, y, solver="homotopy", solver_options={"max_iter": 1})


class SmallestEigenvalue(lr.Penalty):
    def expr(self, coef):
        return cp.lambda_max(cp.diag(coef) - 1)


@pytest.mark.parametrize(
    "objective",
    [
        lr.Logistic() + lr.L1(),
        lr.Hinge() + lr.GroupLasso([0, 0, 1, 1, 2]),
        lr.SquaredHinge() + lr.L1(),
        lr.Hinge() + lr.L1() + SmallestEigenvalue(),
    ],
    ids=repr,
)
def test_every_solver_that_an_error_recommends_works(objective):
    with pytest.raises(ValueError, match="can: ") as error:
        objective.fit(X, NUMERIC > 1, solver="none")
    names = str(error.value).split("can: ")[1].rstrip(".").split(", ")
    values = [objective.fit(X, NUMERIC > 1, solver=name).objective for name in names]
    assert len(values) > 1 and values == pytest.approx([values[0]] * len(values), rel=1e-5)


def test_an_option_need_not_be_copyable(monkeypatch):
    lock, seen, solve = threading.Lock(), [], cp.Problem.solve
    monkeypatch.setattr(
        cp.Problem, "solve", lambda p, env, **kw: seen.append(env) or solve(p, **kw)
    )
    lr.Absolute().fit(X, NUMERIC, solver="HIGHS", solver_options={"env": lock})
    assert seen == [lock]


@pytest.mark.parametrize(
    ("solver", "chosen", "expected"),
    [
        ("HIGHS", {"highs_options": {"mip_rel_gap": 1e-9}}, {"mip_rel_gap": 1e-9}),
        ("HIGHS", {"highs_options": {"time_limit": 50.0}}, {"time_limit": 50.0}),
        ("HIGHS", {"time_limit": 50.0}, {"time_limit": 50.0}),
        ("HIGHS", {"highs_options": {"time_limit": 1e9}}, {"time_limit": pytest.approx(1e3, 0.1)}),
        ("HIGHS", {"highs_options": {"random_seed": 3}, "random_seed": 1}, {"random_seed": 3}),
        ("SCIP", {"limits/time": 50.0}, {"limits/time": 50.0}),
        ("SCIP", {"scip_params": {"limits/time": 50.0}}, {"limits/time": 50.0}),
        ("SCIPY", {"scipy_options": {"mip_rel_gap": 1e-9}}, {"mip_rel_gap": 1e-9}),
    ],
)
def test_each_option_is_given_once_and_the_users_wins(solver, chosen, expected, monkeypatch):
    given, solve = [], cp.Problem.solve

    def watched(program, **options):
        if options["solver"] == solver:
            groups = [each for each in options.values() if isinstance(each, dict)]
            given.append([pair for group in [options, *groups] for pair in group.items()])
        return solve(program, **options)

    monkeypatch.setattr(cp.Problem, "solve", watched)
    objective, A = lr.Absolute() + lr.L0(), X[:, :3]
    fit = objective.fit(A, NUMERIC, solver=solver, solver_options=chosen, time_limit=1e3)
    assert given and fit.objective == pytest.approx(objective.fit(A, NUMERIC).objective)
    for pairs in given:
        assert [pair for pair in pairs if pair[0] in expected] == list(expected.items())


def test_a_status_that_cvxpy_cannot_unpack_is_a_backend_error(monkeypatch):
    from cvxpy.reductions.solvers.conic_solvers.highs_conif import HIGHS

    monkeypatch.setitem(HIGHS.STATUS_MAP, "kOptimal", "unknown")
    with pytest.raises(RuntimeError, match=r"HIGHS failed on Absolute\(\) \(its status is unknown"):
        lr.Absolute().fit(X, NUMERIC, solver="HIGHS")


@pytest.mark.parametrize("name", ["COPT", "XPRESS", "GLOP", "PDLP"])
def test_backends_with_a_time_limit_are_known_to_have_one(name):
    assert backends.described(name).time_option


def test_a_backend_without_a_known_time_limit_is_refused():
    with pytest.raises(ValueError, match="knows no option that limits its time"):
        lr.Absolute().fit(X, NUMERIC, solver="CVXOPT", time_limit=9)
