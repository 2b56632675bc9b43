"""One weight in kilograms and in pounds: least squares is unstable, and ridge is not.

The two columns differ only by rounding, so the data barely say how to share the effect between
them. Each resample of the rows gives least squares another answer. The lasso mostly picks one
column, while ridge and the elastic net share the effect evenly.

The data are Penrose, Nelson and Fisher's (1985) body measurements of 252 men, from `faraway`.
"""

import numpy as np
import pandas as pd
from faraway.datasets import fat
from matplotlib.figure import Figure

from lossreg import L1, L2, ElasticNet, Squared


def run(figure: Figure) -> dict[str, bool]:
    men = fat.load()
    X = pd.DataFrame({"lb": men["weight"], "kg": (men["weight"] * 0.45359237).round(1)})
    X, y = (X - X.mean()) / X.std(), men["brozek"]  # y is the percentage of body fat.
    objectives = {
        "least squares": Squared(),
        "ridge": Squared() + 10 * L2(),
        "lasso": Squared() + 100 * L1(),
        "elastic net": Squared() + ElasticNet(l1=100, l2=10),
    }
    resamples = np.random.default_rng(0).integers(len(y), size=(50, len(y)))

    figure.set_size_inches(13, 3.6)
    table = {}
    for (name, objective), ax in zip(objectives.items(), figure.subplots(1, 4), strict=True):
        coefs = np.array([objective.fit(X.iloc[rows], y.iloc[rows]).coef for rows in resamples])
        table[name] = {
            "sd of lb": coefs[:, 0].std(),
            "sd of lb + kg": coefs.sum(axis=1).std(),
            "keeps both": coefs.all(axis=1).mean(),
        }
        ax.scatter(*coefs.T, alpha=0.5)
        reach = 1.1 * max(np.abs(coefs).max(), 6)
        ax.set(title=name, xlabel="lb", ylabel="kg", xlim=(-reach, reach), ylim=(-reach, reach))
    results = pd.DataFrame(table).T
    print("The coefficients over 50 resamples", results.round(2), sep="\n")

    spread, both = results["sd of lb"], results["keeps both"]
    return {
        "Least squares varies 100 times as much as ridge": (
            spread["least squares"] > 100 * spread["ridge"]
        ),
        "The lasso nearly always drops one column": both["lasso"] < 0.1,
        "The elastic net always keeps both": both["elastic net"] == 1,
    }
