"""The exact lasso path on the diabetes data, cross-checked on two backends.

The data are those of Efron, Hastie, Johnstone and Tibshirani, "Least Angle Regression" (2004), as
shipped with scikit-learn: ten measurements of 442 patients, and the disease's progress a year on.
"""

from matplotlib.figure import Figure
from sklearn.datasets import load_diabetes

from lossreg import L1, Squared, lam


def run(figure: Figure) -> dict[str, bool]:
    X, y = load_diabetes(return_X_y=True, as_frame=True)
    path = (Squared() + lam * L1()).path(X, y, solver="homotopy")
    print(path)

    checks = {backend: path.cross_check(solver=backend) for backend in ["CLARABEL", "OSQP"]}
    for check in checks.values():
        print(f"\n{check}")

    figure.set_size_inches(8, 4.5)
    path.plot(figure.subplots(), against="norm").set_title("The lasso path of the diabetes data")
    return {f"{backend} finds the same optima": check.ok for backend, check in checks.items()}
