"""The exact lasso path on the diabetes data, cross-checked on two backends.

The data are those of Efron, Hastie, Johnstone and Tibshirani, "Least Angle Regression" (2004), as
shipped with scikit-learn: ten measurements of 442 patients, and the disease's progress a year on.
"""

from sklearn.datasets import load_diabetes

from lossreg import L1, Squared, lam


def run() -> bool:
    X, y = load_diabetes(return_X_y=True, as_frame=True)
    path = (Squared() + lam * L1()).path(X, y, solver="homotopy")

    print(path)

    checks = [path.cross_check(solver=backend) for backend in ["CLARABEL", "OSQP"]]
    for check in checks:
        print(f"\n{check}")
    return all(check.ok for check in checks)
