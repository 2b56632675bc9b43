"""A penalty around a center has the exact path that it has around zero."""

import numpy as np
import pytest

import lossreg as lr
from lossreg import L1, L2, Bounds, Linf, Squared, lam


def draw(n, p):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, p)) * rng.uniform(0.1, 10, p) + 3
    center = rng.standard_normal(p) * (np.arange(p) != 1)
    return X, X @ center + X[:, :3] @ [0.5, -1, 0.3] + rng.standard_normal(n), center


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize(
    ("loss", "penalty", "shape"),
    [
        (Squared(), L2(), (30, 5)),
        (Squared(), L2(weights=[0, 1, 2, 3, 4]), (30, 5)),
        (Squared(), Linf(), (30, 5)),
        (lr.Huber(), Linf(weights=[1, 2, 0, 3, 1]), (30, 5)),
        (lr.Absolute(), L2(), (30, 5)),
        (Squared(), L1(), (15, 2100)),
    ],
    ids=str,
)
def test_it_is_the_path_of_what_the_center_leaves_of_y(loss, penalty, shape, standardize):
    X, y, center = draw(*shape)
    path = (loss + lam * penalty.around(center)).path(X, y, standardize=standardize)
    plain = (loss + lam * penalty).path(X, y - X @ center, standardize=standardize)
    lambdas = plain.lambdas[0] * np.array([3, 0.7, 0.1, 0.01])
    assert path.exact and "exact" in repr(path)
    np.testing.assert_allclose(path.coefs_at(lambdas), plain.coefs_at(lambdas) + center, atol=1e-8)
    assert path.at(lambdas[2]).attempts in [(), (("homotopy", None),)]


@pytest.mark.parametrize("penalty", [L2(), Linf()], ids=repr)
def test_bounds_grids_and_folds(penalty):
    X, y, center = draw(40, 4)
    objective = Squared() + lam * penalty.around(center)
    assert objective.subject_to(Bounds(-0.5, 1)).path(X, y).cross_check().ok
    grid = objective.path(X, y, lambdas=[100, 1])
    np.testing.assert_allclose(grid.coefs, objective.path(X, y).coefs_at([100, 1]), atol=1e-9)
    plain = (Squared() + lam * penalty).cv(X, y - X @ center, cv=3)
    assert objective.cv(X, y, cv=3).mean.min() == pytest.approx(plain.mean.min(), rel=1e-6)
