"""The screen's bisection finds exactly what a look at every column and every vertex finds."""

import numpy as np
import pytest
import scipy.sparse as sp

import lossreg as lr
from lossreg.solvers.homotopy import screen, stairs, tracer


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
def test_every_breach_is_found(loss, penalty, spare, form, monkeypatch):
    check, spoiled = screen.Screen.check, []

    def compared(self, t, inputs):
        pairs = zip(self.fences, self.space.residuals(inputs), strict=True)
        room = np.min([stairs.slack(fence, r @ self.X, t[:, None]) for fence, r in pairs], axis=0)
        room[0], room[:, self.space.columns] = np.inf, np.inf
        good, spoilers = check(self, t, inputs)
        assert room[:good].min() > -1e-9
        assert good == len(t) or room[good].min() < 0
        assert set(np.flatnonzero(room.min(axis=0) < -1e-9)) <= set(spoilers)
        for anchor, outputs in zip(self.anchors, self.outputs, strict=True):
            np.testing.assert_allclose(outputs, anchor @ self.X, atol=1e-9)
        spoiled.append(good < len(t))
        return good, spoilers

    monkeypatch.setattr(screen.Screen, "check", compared)
    monkeypatch.setattr(tracer, "_SPARE_COLUMNS", spare)  # So few that many stretches are spoiled.
    rng = np.random.default_rng(0)
    X = rng.standard_normal((50, 800)).cumsum(axis=1) * (rng.random((50, 800)) < 0.4)
    y, weights = rng.standard_normal(50), rng.uniform(0.01, 5, 50)
    (loss + lr.lam * penalty).path(form(X), y, sample_weight=weights)
    assert sum(spoiled) >= 3
