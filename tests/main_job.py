"""Runs each compiled solver, and fails unless all prove their answers. It tests wheels."""

import numpy as np

import lossreg
from lossreg import L1, L2, Hinge, Logistic, Quantile, Squared, lam

rng = np.random.default_rng(0)
X = rng.standard_normal((200, 8))
y = X[:, :3] @ [3, -2, 1] + rng.standard_normal(200)

lasso = (Squared() + lam * L1()).cv(X, y)
fits = [
    lasso.best,
    (Logistic() + lam * L1()).cv(X, y > 0).best,
    (Quantile(0.3) + L1()).fit(X, y, solver="lagrangian"),
    (Hinge() + L2()).fit(X, y > 0, solver="lagrangian"),
    lossreg.best_subset(X, y).at(3),
]
assert all(fit.status == "optimal" for fit in fits)
assert fits[-1].selected == [0, 1, 2] and lasso.best.cross_check().ok
print(lossreg.__file__)
