"""Squared, Huber and absolute loss when some of the targets are wrong.

Under squared loss a row pulls in proportion to its residual, so a few wild rows move the fit far.
Under the other two, no row can pull harder than a fixed amount.

The data are Penrose, Nelson and Fisher's (1985) body measurements of 252 men, from `faraway`. Here,
some of the percentages of body fat lose their decimal point.
"""

import numpy as np
import pandas as pd
from faraway.datasets import fat
from matplotlib.figure import Figure

from lossreg import Absolute, Huber, Squared


def run(figure: Figure) -> dict[str, bool]:
    men = fat.load()
    X, y = men[["abdom"]], men["brozek"]
    losses = {"squared": Squared(), "Huber": Huber(delta=4), "absolute": Absolute()}
    order = np.random.default_rng(0).permutation(len(y))

    table = {}
    for wrong in [0, 5, 10, 15, 25]:
        typed = y.mask(y.index.isin(order[:wrong]), 10 * y)
        fits = {name: loss.fit(X, typed) for name, loss in losses.items()}
        table[wrong] = {name: np.abs(y - fit.predict(X)).mean() for name, fit in fits.items()}
    errors = pd.DataFrame(table).T.rename_axis("wrong rows")
    print("The mean absolute error against the true values", errors.round(2), sep="\n")

    shapes, lines, growth = figure.subplots(1, 3)
    for loss in [Squared(), Huber(), Absolute()]:
        loss.plot(shapes).set_title("One row's loss")
    lines.scatter(X, typed, s=8, color="grey")
    ends, styles = X.agg(["min", "max"]), ["-", "-", "--"]
    for (name, fit), style in zip(fits.items(), styles, strict=True):
        lines.plot(ends, fit.predict(ends), style, label=name)
    lines.set(title="With 25 wrong rows", xlabel="abdomen, cm", ylabel="body fat, %")
    lines.legend()
    errors.plot(ax=growth, style=styles, title="Error against the true values")

    worse = errors.loc[25] / errors.loc[0]
    return {
        "On clean data the three are within 2%": errors.loc[0].max() < 1.02 * errors.loc[0].min(),
        "The wrong rows more than triple the error of squared loss": worse["squared"] > 3,
        "They add under 5% to the other two": worse[["Huber", "absolute"]].max() < 1.05,
    }
