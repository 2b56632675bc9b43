"""A screen finds what a look at every column and vertex finds, in a small set."""

import numpy as np
import pytest
import scipy.sparse as sp

import lossreg as lr
from lossreg.solvers.homotopy import graphs, screen, tracer


@pytest.mark.parametrize("form", [np.asarray, sp.csc_array])
@pytest.mark.parametrize(
    ("loss", "penalty", "spare"),
    [
        (lr.Squared(), lr.L1(), -30),
        (lr.Huber(0.5), lr.L1(), -60),
        (lr.Absolute(), lr.L1(), -60),
        (lr.Squared(), lr.Dantzig(), -60),
    ],
    ids=repr,
)
def test_every_kkt_violation_is_found(loss, penalty, spare, form, monkeypatch):
    check, violated = screen.Screen.check, []

    def compared(self, t, inputs):
        pairs = zip(self.dual_bounds, self.space.residuals(inputs), strict=True)
        room = np.min([graphs.slack(bounds, r @ self.X, t[:, None]) for bounds, r in pairs], axis=0)
        room[0], room[:, self.space.columns] = np.inf, np.inf
        good, violators = check(self, t, inputs)
        assert room[:good].min() > -1e-9
        assert good == len(t) or room[good].min() < 0
        past = np.vstack([room < -1e-9, np.ones(room.shape[1], bool)]).argmax(axis=0)
        first_few = len(violators) == screen._MOST_VIOLATORS
        latest = (room[:, violators[-1]] < 0).argmax() if first_few else len(t)
        assert set(np.flatnonzero(past < latest)) <= set(violators)
        for anchor, outputs in zip(self.anchors, self.outputs, strict=True):
            np.testing.assert_allclose(outputs, anchor @ self.X, atol=1e-9)
        violated.append(good < len(t))
        return good, violators

    monkeypatch.setattr(screen.Screen, "check", compared)
    monkeypatch.setattr(tracer, "_SPARE_COLUMNS", spare)  # So few that many stretches are violated.
    rng = np.random.default_rng(0)
    X = rng.standard_normal((50, 800)).cumsum(axis=1) * (rng.random((50, 800)) < 0.4)
    y, weights = rng.standard_normal(50), rng.uniform(0.01, 5, 50)
    (loss + lr.lam * penalty).path(form(X), y, sample_weight=weights)
    assert sum(violated) >= 3


def clusters(rng, n, p):
    return np.repeat(rng.standard_normal((n, 4)), p // 4, axis=1) + rng.normal(0, 0.05, (n, p))


def random_walk(rng, n, p):
    X = rng.standard_normal((n, p)).cumsum(axis=1)
    return X / X.std(axis=0)


def low_rank(rng, n, p):
    return rng.standard_normal((n, 20)) @ rng.standard_normal((20, p))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("draw", [clusters, random_walk, low_rank])
@pytest.mark.parametrize(("loss", "cap"), [(lr.Squared(), np.inf), (lr.Huber(0.5), 0.5)], ids=str)
def test_a_path_among_crowds_of_like_columns_reaches_zero(loss, cap, draw, seed, monkeypatch):
    monkeypatch.setattr(tracer, "COLUMN_LIMIT", 600)
    rng = np.random.default_rng(seed)
    X, y = draw(rng, 60, 20_000), rng.standard_normal(60)
    path = (loss + lr.lam * lr.L1()).path(X, y)
    assert path.lambdas[-1] == 0
    residuals = y - path.intercepts[:, None] - path.coefs @ X.T
    pulls = 2 * np.clip(residuals, -cap, cap) @ X
    np.testing.assert_allclose(np.abs(pulls).max(axis=1), path.lambdas, atol=1e-9)
    signed = path.lambdas[:, None] * np.sign(path.coefs)
    np.testing.assert_allclose(pulls[path.coefs != 0], signed[path.coefs != 0], atol=1e-9)
