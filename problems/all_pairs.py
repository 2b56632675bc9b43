"""Ten losses with seven penalties, solved twice, as one table of agreement.

Each pair is solved as lossreg chooses, natively where it can, and again on another CVXPY backend.
A cell has the first solver's initial (Homotopy, Descent, Lagrangian, Branch and bound, or
CLARABEL) and the relative difference of the two objectives.

The data are 60 rows and 4 columns of scikit-learn's diabetes data (Efron and others, 2004).
"""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.datasets import load_diabetes

import lossreg as lr

REGRESSION = [lr.Squared(), lr.Absolute(), lr.Huber(), lr.Quantile(0.7), lr.Poisson()]
CLASSES = [lr.Hinge(), lr.SquaredHinge(), lr.Exponential(), lr.BinomialDeviance(), lr.Logistic()]
CONVEX = [lr.L1(), lr.L2(), lr.Linf(), lr.ElasticNet(), lr.GroupLasso([0, 0, 1, 1]), lr.Dantzig()]


def run(figure: Figure) -> dict[str, bool]:
    X, y = load_diabetes(return_X_y=True, as_frame=True)
    X, y = X[["age", "bp", "bmi", "s5"]][:60], y[:60] / 50

    rows = []
    for loss in REGRESSION + CLASSES:
        target = y > y.median() if loss in CLASSES else y
        for penalty in [lr.L0(), *CONVEX]:
            objective = loss + 2 * penalty
            first = objective.fit(X, target, standardize=True)
            backend = "HIGHS" if penalty == lr.L0() else "CLARABEL"
            backend = "SCS" if first.solver == backend else backend
            second = objective.fit(X, target, standardize=True, solver=backend)
            error = abs(first.objective / second.objective - 1)
            rows.append(
                {
                    "loss": type(loss).__name__,
                    "penalty": type(penalty).__name__,
                    "cell": f"{first.solver[0].upper()} {error:.0e}",
                    "error": error,
                    "proven": first.status == second.status == "optimal",
                }
            )
    pairs = pd.DataFrame(rows).set_index(["loss", "penalty"])
    cells = pairs["cell"].unstack(sort=False)
    print(cells.to_string())

    figure.set_size_inches(9, 5)
    ax = figure.subplots()
    digits = -np.log10(pairs["error"].unstack(sort=False) + 1e-16)
    figure.colorbar(ax.imshow(digits, vmin=0, cmap="Greens", aspect="auto"), label="digits")
    for (i, j), cell in np.ndenumerate(cells):
        ax.text(j, i, cell, ha="center", va="center", color="white")
    ax.set_xticks(range(cells.shape[1]), cells.columns)
    ax.set_yticks(range(cells.shape[0]), cells.index)
    ax.set_title("Agreement of two solvers' objectives")

    not_convex = [(name, "Dantzig") for name in cells.index.drop("Squared")]
    return {
        "All 70 pairs agree to 1e-7": len(pairs) == 70 and pairs["error"].max() < 1e-7,
        "All are proven optimal, except Dantzig selectors that are not convex": (
            pairs["proven"].drop(not_convex).all()
        ),
    }
