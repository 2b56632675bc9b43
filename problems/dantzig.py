"""The Dantzig selector is close to the lasso, and nothing like the Linf penalty.

The selector takes the least L1 norm among the fits whose gradient is at most lam in every column.
The lasso's fit is one of those, so the selector's norm is never larger. Its maximum is over the
gradient. The Linf penalty's is over the coefficients: it pulls them to one size, and drops none.

The data are scikit-learn's diabetes data (Efron, Hastie, Johnstone and Tibshirani, 2004).
"""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.datasets import load_diabetes

from lossreg import L1, Dantzig, Linf, Squared, lam


def run(figure: Figure) -> dict[str, bool]:
    X, y = load_diabetes(return_X_y=True, as_frame=True)
    penalties = {"lasso": L1(), "Dantzig": Dantzig(), "Linf": Linf()}
    paths = {name: (Squared() + lam * each).path(X, y) for name, each in penalties.items()}
    figure.set_size_inches(14, 4.5)
    for (name, path), ax in zip(paths.items(), figure.subplots(1, 3, sharey=True), strict=True):
        path.plot(ax).set_title(name)

    lambdas = [1000, 300, 100, 30, 10, 3]
    coefs = {name: path.coefs_at(lambdas) for name, path in paths.items()}
    norms = pd.DataFrame({name: np.abs(each).sum(axis=1) for name, each in coefs.items()}, lambdas)
    sizes = pd.DataFrame({name: (each != 0).sum(axis=1) for name, each in coefs.items()}, lambdas)
    print(pd.concat({"L1 norm": norms.round(1), "columns": sizes}, axis=1).rename_axis("lam"))

    gradients = 2 * (y.to_numpy() - coefs["Dantzig"] @ X.T.to_numpy()) @ X.to_numpy()
    saved = norms["lasso"] - norms["Dantzig"]
    return {
        "The selector's largest gradient is lam": np.allclose(abs(gradients).max(axis=1), lambdas),
        "At a large lam it is the lasso": np.allclose(coefs["Dantzig"][0], coefs["lasso"][0]),
        "Its norm is never larger, and at times smaller": saved.min() > -1e-8 and saved.max() > 1,
        "Linf keeps every column": (sizes["Linf"] == 10).all(),
    }
