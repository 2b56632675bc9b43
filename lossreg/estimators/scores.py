"""What ``LossRegressor.score`` gives for the losses that R-squared does not suit."""

from typing import Any

import numpy as np
from scipy.special import logit
from sklearn.metrics import d2_pinball_score

from lossreg.arrays import Table, Vector
from lossreg.data.concordance import concordance
from lossreg.data.sample import read_weight, require_rows, require_weight
from lossreg.data.strata import Strata
from lossreg.data.targets import read_numbers, read_survival
from lossreg.model.losses import RowLoss


def deviance_explained(loss: RowLoss, f: Vector, y: Any, sample_weight: Any) -> float:
    """One less the deviance over that of the mean of y. For a constant y it is 1 or 0."""
    target = loss.read_target(y, False)
    require_rows(len(f), {"y": len(target.y)})
    weight = read_weight(sample_weight, len(f))
    if target.trials is not None:
        weight *= target.trials
    require_weight(weight)
    deviance = weight @ loss.row_values(target.y, f)
    if np.ptp(target.y[weight > 0]) == 0:
        return float(deviance == 0)
    mean = np.average(target.y, weights=weight)
    null = np.full(len(f), logit(mean) if loss.link == "logit" else np.log(mean))
    return float(1 - deviance / (weight @ loss.row_values(target.y, null)))


def pinball_explained(quantiles: Any, predicted: Table, y: Any, sample_weight: Any) -> float:
    """The same share of each quantile's own loss, averaged over the quantiles."""
    y = read_numbers(y).y
    pairs = zip(quantiles, predicted.T, strict=True)
    shares = [d2_pinball_score(y, own, sample_weight=sample_weight, alpha=q) for q, own in pairs]
    return float(np.mean(shares))


def concordance_of(strata: Strata | None, X: Any, f: Vector, y: Any, sample_weight: Any) -> float:
    """Within the strata of these rows, which need not be the fitted ones."""
    target = read_survival(y)
    require_rows(len(f), {"y": len(target.y)})
    if strata is not None:
        target = target.within(*strata.extended(X))
    return float(concordance(target.y, read_weight(sample_weight, len(f)), f[None, :])[0])
