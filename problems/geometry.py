"""Why corners give zeros: four balls, two forms of one problem, and two priors.

A limit on a penalty keeps the coefficients in a ball. The fit is where the loss's ellipses first
touch it, and that is often a corner. The corners of the L1 ball lie on the axes, and those of the
Linf ball on the diagonals. Read as a log prior, L2 is Gaussian and L1 is Laplace.

The data are two columns of scikit-learn's diabetes data (Efron and others, 2004), standardized.
"""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats
from sklearn.datasets import load_diabetes

from lossreg import L0, L1, L2, Linf, Squared, lam


def run(figure: Figure) -> dict[str, bool]:
    X, y = load_diabetes(return_X_y=True, as_frame=True)
    X, y = stats.zscore(X[["bmi", "s6"]].to_numpy()), y.to_numpy() / 18
    figure.set_size_inches(13, 7)
    axes = figure.subplot_mosaic("abcd;eeff", height_ratios=[4, 3])

    side = np.linspace(-1.5, 3, 121)
    plane = np.stack(np.meshgrid(side, side), axis=-1)
    loss = ((y - y.mean() - plane @ X.T) ** 2).sum(axis=-1)
    coefs, free = {}, Squared().fit(X, y)
    for key, penalty in zip("abcd", [L0(), L1(), L2(), Linf()], strict=True):
        fit = Squared().subject_to(penalty <= 1).fit(X, y)
        coefs[repr(penalty)] = fit.coef
        ax = penalty.plot(axes[key])
        ax.get_legend().remove()
        ax.contour(side, side, loss, np.linspace(free.objective, fit.objective, 4)[1:], colors="C1")
        ax.plot(*free.coef, "+", *fit.coef, "o", color="black")
        ax.set(title=f"{penalty!r} <= 1", xlabel="bmi", ylabel="s6", xlim=(-1.5, 3), ylim=(-1.5, 3))
    for whole_axis in [axes["a"].axhline, axes["a"].axvline]:  # The L0 ball has no end.
        whole_axis(0)
    print(pd.DataFrame(coefs, index=["bmi", "s6"]).round(3))

    # Each limit t has a lam with the same solution.
    path = (Squared() + lam * L1()).path(X, y)
    limits = np.linspace(0.2, 3, 8)
    penalized = [path.at(norm=t) for t in limits]
    limited = [Squared().subject_to(L1() <= t).fit(X, y, solver="CLARABEL") for t in limits]
    axes["e"].plot(limits, [fit.lam for fit in penalized], "o-")
    axes["e"].set(title="The lam that matches each limit", xlabel="t in L1() <= t", ylabel="lam")

    # If the noise had variance 200, Squared() / 400 would be minus the log-likelihood.
    modes = []
    priors = {"Laplace": (L1(), stats.laplace()), "Gaussian": (L2(), stats.norm(scale=0.5**0.5))}
    for name, (penalty, prior) in priors.items():
        axes["f"].plot(side - 0.75, prior.pdf(side - 0.75), label=f"{name}: {penalty!r}")
        posterior = prior.logpdf(plane).sum(axis=-1) - loss / 400
        fit = (Squared() / 400 + penalty).fit(X, y)
        modes.append(np.abs(plane.reshape(-1, 2)[posterior.argmax()] - fit.coef).max())
    axes["f"].set(title="Penalties as priors", xlabel="coefficient", ylabel="density")
    axes["f"].legend()

    return {
        "L0 and L1 set a coefficient to exactly zero": coefs["L0()"][1] == coefs["L1()"][1] == 0,
        "L2 keeps both": coefs["L2()"].all(),
        "Linf makes them equal": np.isclose(*coefs["Linf()"]),
        "The penalized and constrained forms agree": np.allclose(
            [fit.coef for fit in penalized], [fit.coef for fit in limited]
        ),
        "Each fit is the mode of its posterior, to one step of the grid": max(modes) < 4.5 / 120,
    }
