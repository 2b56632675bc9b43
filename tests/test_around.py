"""A penalty around a center is the plain penalty of the change, with the center as an offset."""

import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from direct import assert_proven, optimum
from formulas import noisy_data

import lossreg as lr
from lossreg import L1, L2, Squared, lam

X, Y = noisy_data(0, 40, 5)
CENTER = np.array([0.3, 0.0, -0.2, 0.1, 0.7])


class Cubic(lr.Penalty):
    def expr(self, coef):
        return cp.norm(coef, 3)


PENALTIES = [
    L1(weights=[1, 2, 0, 1, 1]),
    L2(),
    lr.ElasticNet(1, 2),
    lr.Linf(),
    L1() + 2 * lr.Linf(),
    lr.GroupLasso([0, 0, 1, 1, 2]),
    lr.SortedL1(),
    L1().of(lr.Differences()),
    lr.Linf().of(lr.Differences()),
    lr.Penalty.from_formula(lambda b: cp.sum(cp.huber(b, 0.1))),
    lr.Penalty.from_formula(lambda b: cp.sum(cp.exp(cp.abs(b)))),
    Cubic(),
]


@pytest.mark.one_in(2)
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("penalty", PENALTIES, ids=repr)
def test_it_is_the_fit_of_the_change(penalty, standardize):
    for loss, y in [(Squared(), Y), (lr.Logistic(), Y > 1)]:
        fit = (loss + 3 * penalty.around(CENTER)).fit(X, y, standardize=standardize)
        change = (loss + 3 * penalty).fit(X, y, offset=X @ CENTER, standardize=standardize)
        assert fit.status == change.status
        assert fit.objective == pytest.approx(change.objective, rel=1e-7)
        np.testing.assert_allclose(fit.coef, CENTER + change.coef, atol=1e-3)


@pytest.mark.parametrize("loss", [Squared(), lr.Huber(0.7)], ids=repr)
@pytest.mark.parametrize("penalty", [L1(), L1().of(lr.Differences())], ids=repr)
def test_an_exact_path_stays_exact(loss, penalty):
    path = (loss + lam * penalty.around(CENTER)).path(X, Y)
    change = (loss + lam * penalty).path(X, Y, offset=X @ CENTER)
    assert path.exact
    np.testing.assert_allclose(path.coefs, CENTER + change.coefs_at(path.lambdas), atol=1e-9)


def test_a_limit_on_turnover():
    fit = Squared().subject_to(L1().around(CENTER) <= 0.5, lr.Bounds(lower=-0.3)).fit(X, Y)
    expected = optimum(
        X,
        lambda f: cp.square(Y - f),
        constraints=lambda b: [cp.norm1(b - CENTER) <= 0.5, b >= -0.3],
    )
    assert_proven(fit, expected)
    with pytest.raises(ValueError, match="infeasible"):
        Squared().subject_to(L1().around(CENTER) <= 0.5, lr.Bounds(upper=0)).fit(X, Y)
    held = Squared().subject_to(L1().around(CENTER) <= 0).fit(X, Y)
    np.testing.assert_allclose(held.coef, CENTER, atol=1e-12)


def test_linear_takes_differences():
    rising = lr.Linear(lr.Differences(), lower=0, upper=0.2)
    expected = optimum(
        X, lambda f: cp.square(Y - f), constraints=lambda b: [cp.diff(b) >= 0, cp.diff(b) <= 0.2]
    )
    for standardize in [False, True]:
        assert_proven(Squared().subject_to(rising).fit(X, Y, standardize=standardize), expected)


def test_the_center_may_be_named_or_a_model():
    table = pd.DataFrame(X, columns=list("abcde"))
    last = (Squared() + 30 * L1()).fit(table, Y + X[:, 4])
    assert 0 < len(last.selected) < 5
    expected = (Squared() + 50 * L2().around(last.coef)).fit(table, Y).coef
    by_name = {name: x for name, x in zip("abcde", last.coef, strict=True) if x}
    for center in [last, last.model, by_name, pd.Series(by_name)]:
        objective = pickle.loads(pickle.dumps(Squared() + 50 * L2().around(center)))
        np.testing.assert_allclose(objective.fit(table[list("edcba")], Y).coef[::-1], expected)
    assert repr(L1().around({"a": 1})) == "L1().around({'a': 1})"
    assert L1().around(CENTER) == L1().around(list(CENTER)) != L1().around(2 * CENTER)


def test_several_outputs_have_a_center_each():
    y = np.column_stack([Y, Y**2])
    last = Squared().fit(X[:20], y[:20])
    fit = (Squared() + 9 * lr.GroupLasso().around(last)).fit(X, y)
    change = (Squared() + 9 * lr.GroupLasso()).fit(X, y - X @ last.coef)
    np.testing.assert_allclose(fit.coef, last.coef + change.coef, atol=1e-4)


@pytest.mark.parametrize(
    ("penalty", "center", "message"),
    [
        (lr.L0(), CENTER, "needs a convex function"),
        (L1(weights=[np.inf, 1, 1, 1, 1]), CENTER, "infinite weight"),
        (L1(), CENTER[:3], "center has length 3"),
        (L1(), {"age": 1}, "Unknown column 'age' in center"),
        (L1(), [np.nan] * 5, "center has a missing value"),
        (L1(), [np.inf] * 5, "center has an infinite value"),
        (L1(), np.ones((5, 2)), "center has 2 outputs"),
    ],
)
def test_refusals(penalty, center, message):
    with pytest.raises(ValueError, match=message):
        (Squared() + penalty.around(center)).fit(X, Y)
