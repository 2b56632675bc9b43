"""The documented formulas, written out again with no help from the library."""

import numpy as np
from scipy.special import xlogy

import lossreg as lr

# Add a new term to these lists, and every test that sweeps over terms takes it in.
LOSSES = {
    lr.Squared(): lambda y, f: (y - f) ** 2,
    lr.Absolute(): lambda y, f: np.abs(y - f),
    lr.Huber(0.7): lambda y, f: np.where(
        np.abs(y - f) <= 0.7, (y - f) ** 2, 1.4 * np.abs(y - f) - 0.49
    ),
    lr.Quantile(0.3): lambda y, f: np.maximum(0.3 * (y - f), -0.7 * (y - f)),
    lr.Poisson(): lambda y, f: np.exp(f) - y * f + xlogy(y, y) - y,
    lr.Hinge(): lambda y, f: np.maximum(0, 1 - y * f),
    lr.SquaredHinge(): lambda y, f: np.maximum(0, 1 - y * f) ** 2,
    lr.Exponential(): lambda y, f: np.exp(-y * f),
    lr.BinomialDeviance(): lambda y, f: np.logaddexp(0, -2 * y * f),
    lr.Logistic(): lambda y, f: np.logaddexp(0, -y * f),
}
SQUARED, ABSOLUTE, HUBER, QUANTILE, POISSON, HINGE, SQUARED_HINGE = list(LOSSES)[:7]
KINKED = [ABSOLUTE, QUANTILE, HINGE]
PIECEWISE = [SQUARED, HUBER, SQUARED_HINGE, *KINKED]


def pairs_of(p):
    return np.arange(p) // 2


def group_lasso(coef, w):
    groups = pairs_of(len(coef))
    return sum(
        w[2 * g] * np.sqrt(np.sum(groups == g)) * np.linalg.norm(coef[groups == g])
        for g in set(groups)
    )


# By name: the term for given column weights, and its value.
PENALTIES = {
    "L1": (lambda w: lr.L1(weights=w), lambda coef, w: w @ np.abs(coef)),
    "L2": (lambda w: lr.L2(weights=w), lambda coef, w: w @ coef**2),
    "Linf": (lambda w: lr.Linf(weights=w), lambda coef, w: np.max(w * np.abs(coef))),
    "ElasticNet": (
        lambda w: lr.ElasticNet(0.6, 0.3, weights=w),
        lambda coef, w: 0.6 * w @ np.abs(coef) + 0.3 * w @ coef**2,
    ),
    "GroupLasso": (lambda w: lr.GroupLasso(pairs_of(len(w)), weights=w[::2]), group_lasso),
}


def target_for(loss, y):
    """A target that the loss can take, made from a numeric one."""
    if loss.classification:
        return np.where(y > np.median(y), 1.0, -1.0)
    return np.round(np.exp(y / np.std(y))) if loss == POISSON else y


def loss_value(loss, X, y, coef, intercept, weight=None):
    values = LOSSES[loss](y, intercept + X @ coef)
    return float(values.sum() if weight is None else weight @ values)


def noisy_data(seed, n=30, p=5):
    """Columns of different scales and means, and enough noise that the classes overlap."""
    rng = np.random.default_rng(seed)
    Z = rng.standard_normal((n, p))
    y = Z[:, :2] @ [1.0, -0.7] + 1.5 * rng.standard_normal(n) + 1
    return Z * rng.uniform(0.5, 3, p) + rng.uniform(-1, 1, p), y


def data_in_mixed_units(seed, spread):
    """A wide table. ``spread`` is the standard deviation of the logarithms of its units."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(20, 40))
    y = X[:, 5:20].sum(axis=1) / 2 + rng.normal(size=20)
    X *= np.exp(spread * rng.normal(size=40))
    return X, y
