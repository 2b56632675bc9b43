"""The errors of an ordinal fit's thresholds.

They follow the coefficients by ``M = A^-1 B' X``, in the terms of model/cumulative.py. What is left
of their error is ``A^-1`` times their own gradient, which the likelihood has uncorrelated with the
coefficients' error.
"""

import numpy as np

from lossreg.arrays import Indices, Table, dense
from lossreg.model.cumulative import CumulativeLogit
from lossreg.results.information import Information, summed


def with_thresholds(
    information: Information,
    half: Table,
    cov: Table,
    robust_factor: float | None,
    clusters: Indices | None,
) -> Table:
    """The covariance of the thresholds and then the coefficients, from ``cov`` of the latter.

    ``half @ half.T`` inverts the coefficients' curvature. The thresholds beside a level without
    weight are left undetermined.
    """
    problem, f, index = information.problem, information.f, information.index
    loss = problem.loss
    assert isinstance(loss, CumulativeLogit) and problem.data.classes is not None
    units = problem.region.units[index]
    coupling = loss.coupling(f)
    inverse = np.linalg.inv(coupling.own)
    follow = coupling.followed(problem.design.columns(index)) / units + problem.design.centre[index]
    count = len(inverse)
    if robust_factor is None:
        apart = np.zeros((count + len(index),) * 2)
        apart[:count, :count] = information.known_variance(None) * inverse
        apart[count:, count:] = np.nan_to_num(cov)
    else:
        of_coefs = dense(information.scores()) @ half @ half.T * units
        influences = np.hstack([loss.threshold_scores(f) @ inverse, of_coefs])
        if clusters is not None:
            influences = summed(clusters, influences)
        apart = robust_factor * influences.T @ influences
    mixing = np.eye(len(apart))
    mixing[:count, count:] = follow
    joint = mixing @ apart @ mixing.T
    every = len(problem.data.classes) - 1
    whole = np.full((every + len(index),) * 2, np.nan)
    if not np.isnan(cov).any():
        places = np.append(loss.present[:-1], every + np.arange(len(index)))
        whole[np.ix_(places, places)] = joint
    whole[every:, every:] = cov
    return whole
