"""Bias against variance: the lasso wins on a sparse truth, and ridge on a dense one.

A larger lam adds bias and removes variance, so the error is least in between. Columns of pure noise
add variance too, which costs least squares most and the lasso least.

The data are simulated, so the truth is known. The columns are independent with variance 1, so the
error on new rows, beyond the noise, is the squared distance of the coefficients from the truth.
"""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from lossreg import L1, L2, Squared, lam

ROWS, COLUMNS, DRAWS = 60, 40, 30
LAMBDAS = np.geomspace(1000, 0.3, 40)
METHODS = {"lasso": Squared() + lam * L1(), "ridge": Squared() + lam * L2()}


def errors(method: str, truth: np.ndarray) -> pd.DataFrame:
    """Squared bias, variance and their sum at each lam, over many draws of the data."""
    rng, coefs = np.random.default_rng(0), []
    for _ in range(DRAWS):
        X = rng.standard_normal((ROWS, len(truth)))
        y = X @ truth + 2 * rng.standard_normal(ROWS)
        coefs.append(METHODS[method].path(X, y).coefs_at([*LAMBDAS, 0]))
    bias = ((np.mean(coefs, axis=0) - truth) ** 2).sum(axis=1)
    variance = np.var(coefs, axis=0).sum(axis=1)
    parts = {"bias²": bias, "variance": variance, "error": bias + variance}
    return pd.DataFrame(parts, index=pd.Index([*LAMBDAS, 0], name="lam"))


def run(figure: Figure) -> dict[str, bool]:
    sparse = np.r_[2.0, -2.0, np.zeros(COLUMNS - 2)]
    truths = {"sparse": sparse, "dense": np.full(COLUMNS, (8 / COLUMNS) ** 0.5)}
    figure.set_size_inches(13, 7)
    axes = figure.subplot_mosaic([[t + m for m in METHODS] + ["noise"] for t in truths])

    least = pd.DataFrame(index=list(truths), columns=list(METHODS), dtype=float)
    for name, truth in truths.items():
        for method in METHODS:
            curves, ax = errors(method, truth).drop(0), axes[name + method]
            least.loc[name, method] = curves["error"].min()
            curves.plot(ax=ax, logx=True, ylim=(0, 10), title=f"{method}, {name} truth")
            ax.invert_xaxis()
    print("The least error over lam", least.round(2), sep="\n")

    table = {}
    for extra in [0, 10, 25, 45]:
        error = {method: errors(method, np.r_[2, -2, [0] * extra])["error"] for method in METHODS}
        table[extra] = {method: each.min() for method, each in error.items()}
        table[extra]["least squares"] = error["ridge"][0]
    noisy = pd.DataFrame(table).T.rename_axis("columns of noise")
    print("", noisy.round(2), sep="\n")
    noisy.plot(ax=axes["noise"], marker="o", logy=True, title="Error at the best lam")

    return {
        "The lasso wins on the sparse truth": least.loc["sparse"].idxmin() == "lasso",
        "Ridge wins on the dense truth": least.loc["dense"].idxmin() == "ridge",
        "Noise columns raise every error": (noisy.diff().iloc[1:] > 0).all(axis=None),
        "They cost least squares most, and the lasso least": (
            list(noisy.iloc[-1].sort_values().index) == ["lasso", "ridge", "least squares"]
        ),
    }
