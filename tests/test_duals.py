"""What those who work in CVXPY get: expressions, duals, switches, and a check of a whole path."""

import cvxpy as cp
import numpy as np
import pytest
import statsmodels.api as sm
from formulas import noisy_data, target_for
from matplotlib.figure import Figure
from sklearn.model_selection import KFold
from sklearn.svm import SVC

import lossreg as lr
from lossreg import L0, L1, L2, Bounds, Linear, Squared, lam

X, Y = noisy_data(3, 60, 5)
LASSO = Squared() + lam * L1()


def test_a_sum_of_penalties_takes_a_parameter():
    coef, parameter = cp.Variable(5), cp.Parameter(nonneg=True)
    loss, penalty = 0.5 * Squared().mean(), lam * (L1() + 0.5 * L2()) + 0.1 * lr.Linf()
    total = cp.sum(loss.expr(Y, X @ coef)) + penalty.expr(coef, lam=parameter)
    program = cp.Problem(cp.Minimize(total))
    assert program.is_dpp()
    for parameter.value in [0.1, 0.5]:
        fit = (loss + penalty).fit(X, Y, lam=parameter.value, fit_intercept=False)
        assert program.solve("CLARABEL") == pytest.approx(fit.objective)
    with pytest.raises(ValueError, match="needs a value for lam"):
        penalty.expr(coef)
    with pytest.raises(ValueError, match="compile"):
        LASSO.expr(coef, lam=1)


@pytest.mark.parametrize(
    "code", ["t * L1()", "L1() * t", "t * (L1() + L2())", "t * lam", "lam * t"]
)
def test_a_parameter_times_a_term_points_to_expr(code):
    with pytest.raises(TypeError, match=r"expr\(coef, lam=parameter\)"):
        eval(code, globals(), {"t": cp.Parameter(nonneg=True)})


def test_the_dual_of_a_limit_is_the_lam_with_that_norm(diabetes):
    objective = Squared().subject_to(L1() <= 1000)
    compiled = objective.compile(*diabetes)
    with pytest.raises(ValueError, match="Solve it first"):
        _ = compiled.duals
    compiled.problem.solve("CLARABEL")
    for each in (objective.fit(*diabetes), compiled):
        assert each.duals.constraints == [pytest.approx(517.96, abs=0.01)]
    at_zero = Squared().subject_to(L1() <= 0).fit(*diabetes).duals.constraints
    assert at_zero == [pytest.approx(LASSO.path(*diabetes).lambdas[0])]


class Tube(lr.Loss):
    def expr(self, y, f):
        return cp.pos(cp.abs(y - f) - 0.5)


@pytest.mark.parametrize("how", ["auto", "CLARABEL", "compiled"])
@pytest.mark.parametrize("loss", [Squared(), lr.Quantile(0.3), lr.Poisson(), Tube()], ids=repr)
def test_duals_are_the_slopes_of_the_optimum(loss, how):
    y, weight = 30 * target_for(loss, Y), np.arange(60) % 3
    size = np.abs(loss.fit(X, y).coef).max()
    data = {"sample_weight": weight, "standardize": True}

    def objective(shifts):
        lower, upper, level, side, limit = size * (np.array([-0.1, 0.2, 0.3, 0.05, 0.9]) + shifts)
        constraints = [
            Bounds([None, lower, None, None, None], [upper, None, None, None, None]),
            Linear([[1, 1, 3, 1, 0], [0, 0, 0, 0, 50]], [level, side], [level, None]),
            2 * L2() <= limit * size,
        ]
        return (3 * loss + 0.3 * L1()).subject_to(*constraints)

    if how == "compiled":
        (found := objective(0).compile(X, y, **data)).problem.solve("CLARABEL")
    else:
        found = objective(0).fit(X, y, solver=how, **data)
    (bounds, linear, limit), step = found.duals.constraints, 1e-5
    ends = [
        [objective(k * step * e).fit(X, y, tol=1e-11, **data).objective for k in (1, -1)]
        for e in np.eye(5)
    ]
    slopes = np.diff(ends).ravel() / (2 * step * size)
    ours = np.array([bounds[1], bounds[0], *linear, limit * size])
    np.testing.assert_allclose(ours, slopes, rtol=2e-3, atol=1e-4 * np.abs(slopes).max())
    assert np.count_nonzero(np.abs(ours) > 1e-4 * np.abs(ours).max()) >= 3
    assert not found.duals.rows[weight == 0].any()
    assert (
        abs(found.duals.rows.sum())
        < (1e-4 if how == "compiled" else 1e-6) * np.abs(found.duals.rows).sum()
    )


def test_the_rows_duals_are_those_of_the_support_vector_machine():
    y, C = target_for(lr.Hinge(), Y), 2.0
    svc, objective = SVC(kernel="linear", C=C, tol=1e-10).fit(X, y), C * lr.Hinge() + 0.5 * L2()
    rows = objective.fit(X, y).duals.rows
    assert set(np.flatnonzero(rows)) == set(svc.support_)
    np.testing.assert_allclose(-rows[svc.support_], svc.dual_coef_[0], atol=1e-3)
    (compiled := objective.compile(X, y)).problem.solve("CLARABEL")
    np.testing.assert_allclose(compiled.duals.rows, rows, atol=1e-4)


@pytest.mark.parametrize("penalty", [L1(), L0()], ids=repr)
def test_the_rows_duals_of_least_squares_are_its_residuals(penalty):
    fit = (Squared().mean() + 0.1 * penalty).fit(X, 1e3 * Y)
    np.testing.assert_allclose(fit.duals.rows, 2 * (fit.predict(X) - 1e3 * Y) / 60, atol=1e-8)


def test_a_point_of_an_l0_path_has_duals():
    fit = (Squared() + lam * L0()).path(X, Y).at(5)
    np.testing.assert_allclose(fit.duals.rows, 2 * (fit.predict(X) - Y), atol=1e-8)


def test_switches_take_logical_constraints():
    objective, wider = Squared() + 5 * L0(), np.column_stack([np.ones(60), X])
    compiled = objective.compile(wider, Y)
    either = compiled.switches[1] + compiled.switches[2] <= 1
    program = cp.Problem(compiled.problem.objective, [*compiled.problem.constraints, either])
    without = [objective.fit(np.delete(wider, j, 1), Y).objective for j in (1, 2)]
    assert program.solve("SCIP") == pytest.approx(min(without), rel=1e-5)
    assert min(without) > objective.fit(wider, Y).objective + 1
    assert np.array_equal(compiled.switches.value > 0.5, np.abs(compiled.coef.value) > 1e-6)
    assert LASSO.compile(X, Y).switches is None


def test_an_exact_check_tells_lar_from_the_lasso(diabetes, r_figures):
    def check(name, **options):
        theirs = r_figures[name]
        return LASSO.cross_check(*diabetes, theirs["lambdas"], theirs["coefs"], **options)

    assert check("lasso", exact=True).max_kkt_violation < 1e-6 and check("lasso", exact=True).ok
    assert check("lar").ok and not (report := check("lar", exact=True)).ok
    assert "at lam = 2.62088: a knot is missing" in repr(report)
    assert report.max_kkt_violation > 0.5


@pytest.mark.parametrize(
    "objective",
    [
        LASSO,
        lr.Huber() + lam * L1(),
        lr.Absolute() + lam * L1(),
        lr.Hinge() + lam * L2(),
        Squared() + lam * lr.Linf(),
        Squared() + lam * L1().of(lr.Differences()),
    ],
    ids=repr,
)
def test_an_exact_check_finds_a_missing_or_misplaced_knot(objective):
    y = target_for(objective._row_loss(), Y)[:15]
    path = objective.path(X[:15], y)
    parts, k = [path.lambdas, path.coefs, path.intercepts], len(path.lambdas) // 2
    assert objective.cross_check(X[:15], y, *parts, exact=True).ok
    assert objective.cross_check(X[:15], y, *(each[::-1] for each in parts), exact=True).ok
    is_knot = path.lambdas == path.lambdas[k]
    report = objective.cross_check(X[:15], y, *(each[~is_knot] for each in parts), exact=True)
    missing = report.to_frame().query("verdict.str.contains('a knot is missing')")["lam"]
    assert not report.ok and missing.to_list() == [pytest.approx(path.lambdas[k], rel=2e-4)]
    moved = path.lambdas * np.where(is_knot, 1.001, 1)
    assert not objective.cross_check(X[:15], y, moved, *parts[1:], exact=True).ok


def test_the_kkt_violation_is_that_of_the_lasso_conditions():
    coef, at = np.array([0.3, 0, 0, -0.1, 0]), 20.0
    gradient = 2 * X.T @ (Y - X @ coef)
    excess = np.where(coef == 0, np.abs(gradient) - at, np.abs(gradient - at * np.sign(coef)))
    check = LASSO.cross_check(X, Y, [at], [coef], fit_intercept=False)
    assert check.max_kkt_violation == pytest.approx(excess.max() / at)
    groups = Squared() + 30 * lr.GroupLasso([0, 0, 1, 1, 1])
    assert groups.fit(X, Y).cross_check().max_kkt_violation < 1e-6


@pytest.mark.parametrize(
    "method", [lr.lar, lr.stagewise, lambda *data, **k: lr.stagewise(*data, 0.01, **k)]
)
def test_a_procedure_is_repeated_in_each_fold(method):
    folds = list(KFold(3).split(X))
    result, errors = method(X, Y, standardize=True).cv(folds), []
    for train, test in folds:
        path = method(X[train], Y[train], standardize=True, sample_weight=np.full(40, 1.5))
        errors.append(
            [np.mean((path.at(at).predict(X[test]) - Y[test]) ** 2) for at in result.lambdas]
        )
    np.testing.assert_allclose(result.mean, np.mean(errors, axis=0), rtol=1e-8)
    assert result.best.lam == pytest.approx(result.lambdas[np.argmin(result.mean)], rel=0.05)


@pytest.mark.parametrize("objective", [LASSO, lr.Logistic() + lam * L1()], ids=repr)
def test_a_path_cross_validates_as_its_objective_does(objective):
    y, given = target_for(objective._row_loss(), Y), X.copy()
    options = {"sample_weight": np.arange(60) % 4, "standardize": True}
    path = objective.path(given, y, **options)
    given[:] = 0
    np.testing.assert_allclose(path.cv(5).mean, objective.cv(X, y, cv=5, **options).mean, rtol=1e-7)


def test_each_step_has_its_f_test(diabetes):
    (X, y), subsets = diabetes, lr.forward_stepwise(*diabetes)
    table = subsets.to_frame()
    fits = [sm.OLS(y, sm.add_constant(X[subsets.at(k).selected])).fit() for k in (4, 5)]
    expected = fits[1].compare_f_test(fits[0])[:2]
    np.testing.assert_allclose(table.loc[5, ["f_statistic", "p_value"]].to_list(), expected)
    best = lr.best_subset(X, y).to_frame()
    assert list(np.flatnonzero(best["f_statistic"].isna())) == [0, 5, 6]
    assert "p-values ignore" in repr(subsets)


def test_margin_plots_show_the_references_once():
    ax = lr.Logistic().plot(lr.Hinge().plot(Figure().subplots()))
    labels = [line.get_label() for line in ax.lines]
    assert labels == ["Hinge()", "0-1 loss", "squared error", "Logistic()"]
