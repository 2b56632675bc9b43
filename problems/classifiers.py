"""Two support vector machines, the shapes of the losses, and wrong labels.

Each loss is a convex stand-in for the count of mistakes. With the hinge, L1 selects columns and L2
keeps them all. Exponential loss grows fastest on the wrong side, so wrong labels sway it more than
they sway the deviance.

The data are Wolberg, Street and Mangasarian's 569 breast tumours, as shipped with scikit-learn.
"""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.datasets import load_breast_cancer

from lossreg import L1, L2, BinomialDeviance, Exponential, Hinge, SquaredHinge, lam


def run(figure: Figure) -> dict[str, bool]:
    X, y = load_breast_cancer(return_X_y=True, as_frame=True)
    X = X.filter(like="mean").rename(columns=lambda name: name.removeprefix("mean "))
    X = (X - X.mean()) / X.std()
    figure.set_size_inches(12, 8)
    (left, right), (shapes, noise) = figure.subplots(2, 2)

    sparse = (Hinge() + lam * L1()).path(X, y, lam_min=1)
    dense = (Hinge() + lam * L2()).path(X, y, lam_min=1)
    sparse.plot(left).set_title("L1 support vector machine")
    dense.plot(right).set_title("L2 support vector machine")
    fits = {"L1": sparse.at(30), "L2": dense.at(30)}
    right_share = {name: np.mean(fit.predict(X) == y) for name, fit in fits.items()}
    for name, fit in fits.items():
        print(f"{name} at lam = 30: {len(fit.selected)} columns, {right_share[name]:.1%} right")

    losses = {"exponential": Exponential(), "deviance": BinomialDeviance()}
    for loss in [*losses.values(), Hinge(), SquaredHinge()]:
        loss.plot(shapes)
    shapes.step([-3, 0, 3], [1, 1, 0], color="black", label="misclassification")
    shapes.set(title="One row's loss", ylim=(-0.1, 4))
    shapes.legend()

    rng, trials = np.random.default_rng(0), []
    for share in np.repeat([0, 0.02, 0.05, 0.1], 20):
        train = rng.random(len(y)) < 0.5
        noisy = y ^ (rng.random(len(y)) < share)
        trial = {"share of wrong labels": share}
        for name, loss in losses.items():
            fit = (loss + L2()).fit(X[train], noisy[train])
            trial[name] = 100 * np.mean(fit.predict(X[~train]) != y[~train])
        trials.append(trial)
    errors = pd.DataFrame(trials).groupby("share of wrong labels").mean()
    print("\nMistakes on held-out rows, %", errors.round(2), sep="\n")
    errors.plot(ax=noise, marker="o", title="Held-out mistakes", ylabel="%")

    return {
        "L1 drops columns, and L2 none": len(fits["L1"].selected) < len(fits["L2"].selected) == 10,
        "Both get over 90% of the rows right": min(right_share.values()) > 0.9,
        "With wrong labels, the deviance makes fewer mistakes": (
            errors["deviance"] < errors["exponential"]
        )
        .iloc[1:]
        .all(),
    }
