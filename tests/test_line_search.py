"""The line search that all solvers share, on functions whose minimum is known."""

import numpy as np
import pytest

from lossreg.solvers.line_search import best_length

SLOPES = {
    "parabola": lambda t, best: t - best,
    "kink": lambda t, best: np.sign(t - best),
    "exponential": lambda t, best: np.expm1(min(50 * (t / best - 1), 700)),
    "bounded slope": lambda t, best: np.tanh(np.log(t / best)) if t else -1.0,
}


@pytest.mark.parametrize("best", [1e-12, 3e-4, 0.7, 1.0, 40.0])
@pytest.mark.parametrize("name", SLOPES)
def test_it_finds_the_minimum_at_any_scale(name, best):
    def slope(length):
        return SLOPES[name](length, best)

    found = best_length(slope, first_slope=slope(0.0), longest=1e3, flat=0.0, precision=1e-6)
    assert found == pytest.approx(best, rel=2e-6) and slope(found) <= 0


@pytest.mark.parametrize("longest", [0.2, 5.0])
def test_it_stops_at_the_longest_length(longest):
    options = {"first_slope": -9.0, "flat": 0.0, "precision": 1e-6}
    assert best_length(lambda t: t - 9, longest=longest, **options) == longest


def test_an_error_in_the_slope_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        best_length(lambda t: 1 / (t - 1), first_slope=-1.0, longest=1.0, flat=0.0, precision=0.1)
