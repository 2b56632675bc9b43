"""A fill value in y gives the fit that any large outlier gives, from every solver and call."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_diabetes

import lossreg as lr
from lossreg import L0, L1, L2, Absolute, Huber, Quantile, lam

X, Y = (each[:120] for each in load_diabetes(return_X_y=True))
LAD = Absolute() + lam * L1()
FILLS = [1e9, 1e18, -1e20, 9.97e36]


class MyAbsolute(lr.Loss):
    def expr(self, y, f):
        return cp.abs(y - f)


def filled(value, rows=slice(1)):
    y = Y.copy()
    y[rows] = value
    return y


def pair(fill, rows=slice(1)):
    """The target with the fill value, and with an outlier that needs no special care."""
    return filled(fill, rows), filled(np.sign(fill) * 2000, rows)


@pytest.mark.parametrize("fill", FILLS)
@pytest.mark.parametrize(
    ("objective", "solver"),
    [
        (Absolute() + 0.3 * L1(), "homotopy"),
        (Absolute() + 0.3 * L1(), "CLARABEL"),
        (Quantile(0.3) + 1e-3 * L2(), "auto"),
        (Quantile(0.7) + 0.3 * lr.Linf(), "HIGHS"),
        (Huber(30) + 20 * L1(), "descent"),
        (Huber(30) + 20 * lr.GroupLasso(np.arange(10) // 2), "auto"),
        (Huber(30) + 20 * lr.Dantzig(), "auto"),
        (Absolute().subject_to(L1() <= 900, lr.Bounds(lower=-50)), "auto"),
        (Huber(30).subject_to(L0() <= 2), "auto"),
        (MyAbsolute() + 0.3 * L1(), "auto"),
    ],
    ids=str,
)
@pytest.mark.one_in(2)
def test_a_fill_value_does_not_move_a_robust_fit(objective, solver, fill):
    fit, right = (objective.fit(X, y, solver=solver) for y in pair(fill))
    assert fit.status == right.status and right.selected
    assert_allclose(fit.coef, right.coef, atol=1e-5 * np.abs(right.coef).max())


@pytest.mark.parametrize(("loss", "rows"), [(Absolute(), 30), (Quantile(0.1), 70)], ids=str)
def test_many_fill_values(loss, rows):
    fit, right = ((loss + 0.1 * L1()).fit(X, y) for y in pair(1e30, slice(rows)))
    assert fit.status == "optimal" and right.selected
    assert_allclose(fit.coef, right.coef, atol=1e-7)


def test_the_objective_keeps_its_constant():
    y = filled(1e9)
    fit, compiled = LAD.fit(X, y, lam=1), LAD.compile(X, y, lam=1)
    value = np.abs(y - fit.predict(X)).sum() + np.abs(fit.coef).sum()
    assert fit.objective == pytest.approx(value, abs=1e-5) and fit.gap < 1e-5
    assert compiled.problem.solve(solver="HIGHS") == pytest.approx(value, abs=1e-4)
    subsets = lr.best_subset(X[:, :3], y, loss=Absolute())
    with pytest.warns(UserWarning, match="outliers in y dominate"):
        losses = subsets.to_frame()["loss"]
    assert losses[2] == pytest.approx(np.abs(y - subsets.at(2).predict(X[:, :3])).sum(), abs=1e-5)


@pytest.mark.parametrize("objective", [LAD, Huber(30) + lam * lr.ElasticNet(1, 1e-3)], ids=repr)
def test_paths_and_cross_validation(objective):
    found, right = (objective.cv(X, y, cv=3) for y in pair(1e20))
    assert found.best.lam == pytest.approx(right.best.lam, rel=1e-6) and found.one_se.selected
    assert_allclose(found.path.coefs, right.path.coefs, atol=1e-2)
    assert found.mean.min() > 1e17 and found.path.cross_check().ok
    assert_allclose(found.best.refit().coef, right.best.refit().coef, atol=1e-2)
    with pytest.warns(UserWarning, match="Outliers in y, as in row 0, may dominate"):
        objective.cv(X, filled(1e20), cv=2, lambdas=[1], scoring="neg_mean_absolute_error")


@pytest.mark.parametrize("search", [lr.best_subset, lr.forward_stepwise])
def test_subset_searches(search):
    found, right = (search(X[:, 1:6], y, loss=Huber(30), max_size=3) for y in pair(1e20))
    assert [found.at(k).selected for k in range(4)] == [right.at(k).selected for k in range(4)]
    assert found.cv(2).best.selected == right.cv(2).best.selected != []


@pytest.mark.parametrize("fill", [3e4, 1e9, 1e30])
@pytest.mark.parametrize("loss", [Absolute(), Huber(1) / 2, MyAbsolute()], ids=repr)
def test_an_outlier_does_not_blind_the_cross_check(loss, fill):
    objective, y = loss + lam * L1(), filled(fill, slice(20))
    coef = objective.fit(X, y, lam=0.5).coef
    assert objective.cross_check(X, y, [0.5], [coef]).ok
    assert not objective.cross_check(X, y, [0.5], [0.995 * coef]).ok


def test_a_fit_that_follows_the_outliers_is_not_clipped():
    flagged, y = np.column_stack([X, np.arange(120) < 20]), Y + 1e8 * (np.arange(120) < 20)
    objective = Absolute() + lam * L1(weights={10: 0})
    right = objective.fit(flagged, Y, lam=0.3)
    path = objective.path(flagged, y)
    for fit in [objective.fit(flagged, y, lam=0.3), path.at(0.3)]:
        assert_allclose(fit.coef, right.coef + 1e8 * (np.arange(11) == 10), rtol=0, atol=1e-4)
    assert lr.best_subset(flagged[:, 8:], y, loss=Absolute()).at(1).coef[2] > 0.99e8
    heavy = LAD.path(flagged, y, lam_min=50)  # Here the penalty keeps the fit from following.
    assert heavy.at(1).coef[10] > 0.99e8 and heavy.at(norm=1e7).coef[10] == pytest.approx(1e7)
    with pytest.warns(UserWarning, match="follows the outlying y in row 0"):
        assert objective.fit(flagged, filled(1e30, slice(20)), lam=1).coef[10] > 0.99e30


def mixed_sizes(ratio):
    """Two fifths of the rows are in far larger units, in y and in the columns that predict it."""
    rng = np.random.default_rng(0)
    sizes = np.where(np.arange(150) % 5 < 2, ratio * rng.lognormal(0, 2, 150), 1.0)
    columns = sizes[:, None] * rng.uniform(1, 2, (150, 3))
    return columns, columns[:, 0] * rng.normal(1, 1e-3, 150)


@pytest.mark.parametrize("ratio", [1e4, 1e9])
def test_large_targets_that_the_model_predicts_count_in_the_standard_error(ratio):
    columns, y = mixed_sizes(ratio)
    fold = np.arange(len(y)) // 30
    found = LAD.cv(columns, y, cv=fold, standardize=True)
    errors = []
    for k in range(5):
        weight = 1.25 * (fold != k)
        fit = LAD.fit(columns, y, lam=found.best.lam, sample_weight=weight, standardize=True)
        errors.append(np.abs(y - fit.predict(columns))[fold == k].mean())
    best = np.argmin(found.mean)
    assert_allclose(found.mean[best], np.mean(errors), 1e-4)
    assert_allclose(found.se[best], np.std(errors, ddof=1) / np.sqrt(5), 1e-4)
    assert found.one_se.coef[0] == pytest.approx(1, abs=0.01)
    assert found.path.cv(fold).mean.min() == pytest.approx(found.mean.min(), rel=1e-3)


def test_a_fill_value_beside_predicted_large_targets_stays_out_of_the_standard_error():
    columns, y = mixed_sizes(1e4)
    y[2] = 1e30
    assert LAD.cv(columns, y, cv=5).one_se.coef[0] == pytest.approx(1, abs=0.01)


def test_a_wide_path_ends_before_it_follows_a_fill_value():
    rng = np.random.default_rng(0)
    wide = rng.standard_normal((20, 60))
    y = np.append(1e30, (3 * wide[:, 0] + rng.standard_normal(20))[1:])
    with pytest.warns(UserWarning, match="ends at lam = .* follows an outlying y"):
        path = LAD.path(wide, y)
    value = 1.01 * path.lambdas[-1]
    right = LAD.fit(wide, np.append(1e3, y[1:]), lam=value)
    assert_allclose(path.at(value).coef, right.coef, atol=1e-8)


@pytest.mark.parametrize("loss", [Huber(20.0), Huber(1e4), Quantile(0.9)], ids=repr)
def test_no_fit_leaves_less_of_its_objective_changeable_than_the_bound_says(loss):
    y = Y.copy()
    y[:4] = [3e4, -1e5, 5e3, 1e9]
    problem = (loss + L1()).fit(X, y)._solution.problem
    rng = np.random.default_rng(0)
    for size in np.geomspace(1e-3, 1e3, 30):
        theta = size * rng.normal(size=problem.size)
        value = problem.loss_value(theta)
        assert value - problem.unchangeable(theta) >= problem.changeable_share * value
    assert problem.changeable_share > (0.02 if loss != Huber(1e4) else 0.0)
