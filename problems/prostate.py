"""The lasso, least angle regression and forward stagewise, and where they part.

All three move the columns that correlate most with the residual. They differ only where LAR would
take a coefficient through zero (the lasso stops it) or against its correlation (stagewise does).
On the eight measurements that never happens. With their squares and products it does.

The data are those of Stamey and others (1989) on 97 men with prostate cancer, from `faraway`.
"""

import numpy as np
import pandas as pd
from faraway.datasets import prostate
from matplotlib.figure import Figure
from sklearn.preprocessing import PolynomialFeatures

from lossreg import L1, Path, Squared, lam, lar, stagewise


def parting(one: Path, other: Path) -> float:
    """The least lam down to which two paths are the same."""
    knots = np.union1d(one.lambdas, other.lambdas)[::-1]
    same = np.isclose(one.coefs_at(knots), other.coefs_at(knots), atol=1e-9).all(axis=1)
    return knots[np.cumprod(same).sum() - 1]


def run(figure: Figure) -> dict[str, bool]:
    men = prostate.load()
    men.loc[men["lweight"].idxmax(), "lweight"] = np.log(44.9)  # Row 32 is misprinted as 449 g.
    X, y = men.drop(columns="lpsa"), men["lpsa"]
    X = (X - X.mean()) / X.std()
    products = PolynomialFeatures(include_bias=False).set_output(transform="pandas")
    designs = {"8 columns": X, "with products": products.fit_transform(X).drop(columns="svi^2")}

    figure.set_size_inches(14, 8)
    table = {}
    for (title, columns), axes in zip(designs.items(), figure.subplots(2, 3), strict=True):
        paths = {
            "LAR": lar(columns, y, standardize=True),
            "lasso": (Squared() + lam * L1()).path(columns, y, standardize=True),
            "stagewise": stagewise(columns, y, standardize=True),
        }
        for (name, path), ax in zip(paths.items(), axes, strict=True):
            parts = parting(path, paths["LAR"])
            table[title, name] = {"knots": len(path.lambdas), "equals LAR down to lam": parts}
            path.plot(ax).set_title(f"{name}, {title}")
            if parts > 0:
                ax.axvline(parts, color="black", linestyle="--")
    results = pd.DataFrame.from_dict(table, orient="index")
    print(results.round(3))

    parts_at = results["equals LAR down to lam"]
    first_exit = next(event for event in paths["lasso"].events if event.kind == "leaves")
    return {
        "On the eight columns the three paths are one": (parts_at["8 columns"] == 0).all(),
        f"With products, the lasso parts from LAR as {first_exit.column} leaves": np.isclose(
            parts_at["with products", "lasso"], first_exit.lam
        ),
        "Stagewise parts sooner": parts_at["with products", "stagewise"] > first_exit.lam,
    }
