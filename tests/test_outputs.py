"""Models with K outputs: the multinomial, and least squares for several responses."""

import io
from pathlib import Path

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import statsmodels.api as sm
from direct import assert_proven, optimum
from formulas import noisy_data
from grids import assert_descent_proves
from matplotlib.text import Text
from sklearn.datasets import load_wine
from sklearn.linear_model import LogisticRegression, MultiTaskLasso
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold

import lossreg as lr
from lossreg import L1, L2, GroupLasso, Multinomial, Squared, lam
from lossreg.data.outputs import OutputDesign

X, Y = noisy_data(5, 90, 4)
RNG = np.random.default_rng(0)
RESPONSES = np.column_stack([Y, 10 - 2 * Y, X[:, 2]]) + RNG.standard_normal((90, 3))
LABELS = np.array(["low", "mid", "top"])[np.digitize(Y, [0, 2])]
ONE_HOT = 1.0 * (LABELS[:, None] == np.unique(LABELS))
BY_HAND = {
    Multinomial(): (
        LABELS,
        lambda f: cp.log_sum_exp(f, axis=1) - cp.sum(cp.multiply(ONE_HOT, f), axis=1),
    ),
    Squared(): (RESPONSES, lambda f: cp.sum(cp.square(RESPONSES - f), axis=1)),
}
CASES = {
    "none": (0 * L1(), lambda b: 0, [], lambda b: []),
    "lasso": (
        2 * L1(weights=[0, 1, 1, 2]),
        lambda b: 2 * cp.sum([0, 1, 1, 2] @ cp.abs(b)),
        [],
        lambda b: [],
    ),
    "groups": (
        3 * GroupLasso(),
        lambda b: 27**0.5 * cp.sum(cp.norm(b, 2, axis=1)),
        [],
        lambda b: [],
    ),
    "bounds": (
        L2(),
        cp.sum_squares,
        [lr.Bounds(-0.1, [1, 1, 0.05, 1])],
        lambda b: [b >= -0.1, b <= np.c_[[1, 1, 0.05, 1]]],
    ),
    "linear": (
        L1(),
        lambda b: cp.sum(cp.abs(b)),
        [lr.Linear([1, 1, 1, 1], 0, 0)],
        lambda b: [cp.sum(b, axis=0) == 0],
    ),
    "fused": (
        2 * L1().of(lr.Differences()),
        lambda b: 2 * cp.sum(cp.abs(cp.diff(b, axis=0))),
        [],
        lambda b: [],
    ),
    "linf": (
        4 * lr.Linf(),
        lambda b: 4 * cp.max(cp.abs(b)),
        [L1() <= 1],
        lambda b: [cp.sum(cp.abs(b)) <= 1],
    ),
    "slope": (
        lr.SortedL1(range(12, 0, -1)) / 4,
        lambda b: cp.dotsort(cp.abs(b), np.arange(1, 13) / 4),
        [],
        lambda b: [],
    ),
    "formula": (
        lr.Penalty.from_formula(lambda b: 3 * cp.norm2(b[:, 0])),
        lambda b: 3 * cp.norm2(b[:, 0]),
        [],
        lambda b: [],
    ),
}


def test_the_grouped_multinomial_of_glmnet(r_figures):
    (X, y), theirs = load_wine(return_X_y=True), r_figures["multinomial"]
    path = (Multinomial() + lam * GroupLasso()).path(
        (X - X.mean(0)) / X.std(0), y, lambdas=theirs["lambdas"]
    )
    np.testing.assert_allclose(path.coefs, theirs["coefs"], atol=1e-4)
    assert path.intercepts.shape == (4, 3) and np.abs(path.intercepts.sum(axis=1)).max() < 1e-12


def test_the_conversions_to_scikit_learn():
    theirs = MultiTaskLasso(0.3, tol=1e-12).fit(X, RESPONSES)
    ours = lr.LossRegressor(Squared() + lam * GroupLasso(), 2 * 90 * 0.3 / 3**0.5).fit(X, RESPONSES)
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-7)
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-6)
    theirs = LogisticRegression(C=2.0, tol=1e-12, solver="newton-cholesky").fit(X, LABELS)
    ours = lr.LossClassifier(Multinomial() + lam * L2(), 1 / (2 * 2.0)).fit(X, LABELS)
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-6)
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-6)
    assert np.array_equal(ours.predict(X), theirs.predict(X))


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("loss", BY_HAND, ids=repr)
def test_every_penalty_and_constraint(loss, name):
    (y, rows), (penalty, formula, constraints, limits) = BY_HAND[loss], CASES[name]
    weight, offset = np.arange(90) % 3 + 0.5, np.sin(np.arange(270)).reshape(90, 3)
    objective, data = (
        (loss + penalty).subject_to(*constraints),
        {"sample_weight": weight, "offset": offset},
    )
    expected = optimum(X, lambda f: weight @ rows(f + offset), formula, limits, outputs=(3,))
    for form in [np.asarray, sp.csr_array]:
        assert_proven(fit := objective.fit(form(X), y, **data), expected)
    assert fit.solver in ("descent", "lagrangian", "proximal") and fit.cross_check().ok
    f = cp.Constant(fit.decision_function(X, offset=offset))
    assert (weight @ loss.expr(y, f) + penalty.expr(cp.Constant(fit.coef))).value == pytest.approx(
        expected
    )
    assert objective.compile(X, y, **data).problem.solve("CLARABEL") == pytest.approx(expected)
    assert fit.duals.rows.shape == (90, 3)


@pytest.mark.parametrize("solver", ["auto", "CLARABEL"])
def test_what_is_unpenalized_sums_to_zero(solver):
    fit = (Multinomial() + L1(weights=[0, 1, 1, 1])).fit(X + 7, LABELS, solver=solver)
    assert abs(fit.intercept.sum()) < 1e-12 and abs(fit.coef[0].sum()) < 1e-12 < abs(fit.coef[0, 0])
    objective = Multinomial() + lam * L1(weights=[0, 1, 1, 1])
    path = objective.path(X + 7, LABELS, lambdas=[4, 3.5, 3, 2, 1], solver=solver)
    assert np.abs(path.coefs[:, 0].sum(axis=1)).max() < 1e-12
    assert np.allclose(path.coefs[-1], fit.coef, 0, 1e-5)


def classes(n, p, count):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, p))
    return X, np.argmax(X[:, :count] + rng.gumbel(size=(n, count)), axis=1)


@pytest.mark.parametrize("n, p, count", [(120, 12, 2), (120, 12, 4), (40, 150, 4)])
def test_the_lasso_of_an_even_number_of_classes_has_its_lower_medians_at_zero(n, p, count):
    X, y = classes(n, p, count)
    objective = Multinomial() + lam * L1()
    path = objective.path(X, y)
    assert not np.sort(path.coefs)[:, :, count // 2 - 1].any()
    for k in [40, 70]:
        fit = objective.fit(X, y, lam=path.lambdas[k], solver="CLARABEL")
        assert np.allclose(fit.coef, path.coefs[k], 0, 1e-4)


def test_nearly_separated_classes():
    X, y = classes(160, 80, 4)
    assert_descent_proves((Multinomial() + lam * L1()).path(X, y), every=33)


@pytest.mark.parametrize("side", ["lower", "upper"])
def test_a_bound_on_one_side_of_an_unpenalized_column_changes_no_probability(side):
    X, y = classes(150, 12, 3)
    weights = [0, *[1] * 11]
    objective = Multinomial() + lam * L1(weights=weights)
    path = objective.subject_to(lr.Bounds(**{side: 0})).path(X, y)
    assert_descent_proves(path, every=33)
    others = lr.Bounds(**{side: dict.fromkeys(range(1, 12), 0)})
    fit = objective.subject_to(others).fit(X, y, lam=path.lambdas[60])
    np.testing.assert_allclose(path.at(fit.lam).predict_proba(X), fit.predict_proba(X), atol=1e-4)
    nearest = path.coefs[:, 0].min(axis=1) if side == "lower" else path.coefs[:, 0].max(axis=1)
    assert not nearest.any()


def test_bounded_coefficients_are_not_shifted():
    X, y = classes(120, 3, 2)
    objective = Multinomial() + 2 * L1()
    held = objective.subject_to(lr.Bounds(upper=0)).fit(X, y)
    assert held.coef.max() == 0 and np.isclose(held.objective, objective.fit(X, y).objective)


@pytest.mark.parametrize("penalty", [L1(), GroupLasso(), L2()], ids=repr)
@pytest.mark.parametrize("form", [np.asarray, sp.csc_array])
def test_wide_paths_are_proven_without_the_kronecker_product(penalty, form, monkeypatch):
    X, y = noisy_data(6, 40, 500)
    monkeypatch.setattr(OutputDesign, "columns", None)
    path = (Multinomial() + lam * penalty).path(
        form(X), np.digitize(y, [-1, 1, 2]), standardize=True
    )
    assert_descent_proves(path, every=33)


@pytest.mark.parametrize("tol", [1e-3, 1e-8])
@pytest.mark.parametrize("loss", BY_HAND, ids=str)
def test_the_points_of_a_grid_are_within_tol(loss, tol):
    y, formula = BY_HAND[loss]
    path = (loss + lam * L1()).path(X, y, lambdas=np.geomspace(20, 0.2, 40), tol=tol)
    for k in [5, 20, 39]:
        coef, levels = cp.Variable((4, 3)), cp.Variable((1, 3))
        value = cp.sum(formula(X @ coef + levels)) + path.lambdas[k] * cp.sum(cp.abs(coef))
        least = cp.Problem(cp.Minimize(value)).solve("CLARABEL", canon_backend="SCIPY")
        coef.value, levels.value = path.coefs[k], path.intercepts[k][None, :]
        assert value.value <= least * (1 + tol)


@pytest.mark.parametrize("scoring", [None, "misclassification", "neg_log_loss"])
def test_cross_validation_matches_its_folds(scoring):
    result, errors = (Multinomial() + lam * L1()).cv(X, LABELS, cv=KFold(3), scoring=scoring), []
    for train, test in KFold(3).split(X):
        fit = (1.5 * Multinomial() + lam * L1()).fit(
            X[train], LABELS[train], lam=result.lambdas[20]
        )
        wrong = np.mean(fit.predict(X[test]) != LABELS[test])
        errors.append(
            wrong
            if scoring == "misclassification"
            else log_loss(LABELS[test], fit.predict_proba(X[test]))
        )
    assert result.mean[20] == pytest.approx(np.mean(errors), rel=1e-6)


@pytest.mark.parametrize("loss", BY_HAND, ids=repr)
def test_tables_criteria_plots_and_files(loss):
    frame = pd.DataFrame(X, columns=list("abcd")).assign(kind=np.resize(list("uvw"), 90))
    y = LABELS if loss.classification else pd.DataFrame(RESPONSES, columns=["low", "mid", "top"])
    objective, file = loss + lam * GroupLasso(), io.StringIO()
    path = objective.path(frame, y, standardize=True)
    assert path.coefs.shape == (100, 6, 3) and "kind[v]:mid" in path.to_frame()
    assert np.all(path.coefs[:, 4:].all(axis=(1, 2)) == path.coefs[:, 4:].any(axis=(1, 2)))
    assert len(objective.path(frame, y, max_size=2).at(path.lambdas[0]).selected) <= 2
    fit = path.select("bic")
    assert "a" in fit.selected and "d" not in fit.selected and "a:top" in repr(fit)
    assert "a" in path.cv(3, relaxed=True).best.selected and "a:top" in str(
        path.plot().figure.findobj(Text)
    )
    assert list(fit.to_frame()) == ["name", "low", "mid", "top"]
    assert list(fit.summary().to_frame())[:3] == ["term", "output", "coef"]
    assert objective.fit(
        frame, y, lam=fit.lam, start=fit, standardize=True
    ).objective == pytest.approx(fit.objective)
    assert objective.cross_check(
        frame, y, path.lambdas[:2], path.coefs[:2], path.intercepts[:2], standardize=True
    ).ok
    fit.save(file)
    assert np.array_equal(lr.load(io.StringIO(file.getvalue())).predict(frame), fit.predict(frame))


def test_standard_errors_match_statsmodels():
    errors = Squared().fit(X, RESPONSES).summary().to_frame()["std_error"].to_numpy().reshape(5, 3)
    np.testing.assert_allclose(
        errors.T, [sm.OLS(y, sm.add_constant(X)).fit().bse for y in RESPONSES.T]
    )
    errors = Multinomial().fit(X, LABELS).summary().to_frame()["std_error"].to_numpy().reshape(5, 3)
    covariance = sm.MNLogit(LABELS, sm.add_constant(X)).fit(disp=0).cov_params()
    centring = np.kron((np.eye(3) - 1 / 3)[:, 1:], np.eye(5))
    np.testing.assert_allclose(
        errors.T.ravel() ** 2, np.diag(centring @ covariance @ centring.T), rtol=1e-5
    )


def test_format_2_loads_for_good():
    classes, cox = (
        lr.load(Path(__file__).parent / "saved" / f"format_2_{name}.json")
        for name in ("classes", "cox")
    )
    np.testing.assert_allclose(
        classes.predict_proba([[1.0]]), [np.exp([1, 0, -1]) / np.exp([1, 0, -1]).sum()]
    )
    assert classes.predict([[-3.0]]).tolist() == ["c"]
    np.testing.assert_allclose(
        cox.survival([[2.0]], [0.5, 1, 9], offset=[-1]), np.exp(-np.exp([[-np.inf, -2, -1]]))
    )


@pytest.mark.parametrize(
    ("code", "message"),
    [
        (
            "Multinomial().fit(X, np.digitize(X[:, 0], [-1, 1]))",
            "no minimizer: the classes are separable",
        ),
        ("Multinomial().fit(X, np.where(X[:, 0] > 1, 2, Y > 1), solver='CLARABEL')", "separable"),
        (
            "Multinomial().fit(X, LABELS, sample_weight=LABELS != 'mid')",
            "class 'mid' has no weight",
        ),
        ("Multinomial().fit(X, ['a'] * 90)", "one class"),
        ("Multinomial().fit(X, Y)", "looks continuous"),
        ("Multinomial().fit(X, LABELS, offset=Y)", "a column for each of the 3 outputs"),
        ("(Multinomial() + lr.L0()).fit(X, LABELS)", "several outputs.*GroupLasso"),
        ("lr.forward_stepwise(X, RESPONSES)", "several outputs"),
        ("lr.lar(X, RESPONSES)", "one response"),
        ("(Squared() + lam * L1()).path(X, RESPONSES, solver='homotopy')", "several outputs"),
        ("(Squared() + lam * L1()).path(X, RESPONSES).select('cp')", "one response"),
        ("lr.Huber().fit(X, RESPONSES)", "one-dimensional"),
    ],
)
def test_errors_name_their_cause(code, message):
    with pytest.raises(ValueError, match=message):
        eval(code)
