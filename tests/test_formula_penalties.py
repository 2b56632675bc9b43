"""Penalties from formulas: any affine argument, long sums, and formulas that cannot be read."""

from functools import reduce

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from direct import assert_proven, optimum
from formulas import noisy_data

import lossreg as lr
from lossreg import L1, Penalty, Squared, lam

X, Y = noisy_data(0, 40, 6)
D = np.random.default_rng(0).standard_normal((4, 6))


def table(b):
    return cp.reshape(b, (2, 3), order="C")


FORMULAS = {
    "matrix": lambda b: cp.norm1(D @ b - 1) + cp.sum_squares(b @ D.T),
    "sparse matrix": lambda b: cp.norm1(sp.csr_array(D) @ b),
    "cumulative": lambda b: cp.norm1(cp.cumsum(b)),
    "convolution": lambda b: cp.norm1(cp.convolve([1, -2], b)),
    "about the mean": lambda b: cp.norm1(b - cp.mean(b)),
    "about the first": lambda b: cp.sum(cp.huber(b[1:] - b[0], 0.1)),
    "chosen entries": lambda b: cp.norm1(b[[0, 0, 3]] - b[[1, 2, 5]] / np.array([1, 2, -3])),
    "stacked": lambda b: cp.norm2(cp.hstack([b[:2], 1, b[4] - b[5]])),
    "stacked rows": lambda b: cp.sum(cp.norm(cp.vstack([b[:3], b[3:] - 1]), 2, axis=0)),
    "broadcast": lambda b: cp.sum(cp.abs(table(b) - b[:3])) + cp.sum(cp.pos(table(b).T - [1, 0])),
    "all pairs": lambda b: cp.sum(cp.abs(b[:, None] - b[None, :])) / 5,
    "rows": lambda b: np.array([1, 3]) @ cp.norm(table(b), "inf", axis=1),
    "weighted table": lambda b: cp.sum(cp.multiply([1, 2, 3], cp.abs(table(b)))),
    "margins": lambda b: cp.sum(cp.abs(cp.sum(table(b), axis=0))) + cp.trace(table(b)[:, :2]),
    "concave": lambda b: -cp.sum(cp.minimum(b, 0.1, 2 * b)) + cp.sum(cp.power(b, 1)),
    "sum of scalars": lambda b: sum((j + 1) * cp.abs(b[j + 1] - b[j]) for j in range(5)),
    "sum of sizes": lambda b: sum(cp.sum(cp.pos(b[:j] - j / 10) ** 2) for j in range(1, 6)),
    "sum of widths": lambda b: sum(cp.huber(b[j], 0.1 * (1 + j % 2)) for j in range(6)),
    "sum of maxima": lambda b: sum(cp.maximum(b[j], -j * b[j], 0.1) for j in range(6)),
    "sum of groups": lambda b: sum(cp.norm2(b[j : j + 3]) for j in range(4)),
    "sum of maps": lambda b: sum(cp.norm2(D[j : j + 2] @ b - j) for j in range(3)),
    "two curves": lambda b: cp.sum(cp.exp(-2 * b)) + cp.sum(cp.abs(b[::-1] - 1) ** 1.5),
    "curves on other entries": lambda b: cp.sum(cp.exp(b[:4])) + cp.sum(cp.abs(b[2:]) ** 1.5),
    "two barriers": lambda b: -cp.sum(cp.log(b + 0.5) + cp.log(1 - b)),
    "narrow barriers": lambda b: -cp.sum(cp.log(b - 0.3) + cp.log(0.31 - b)),
    "plain and shifted": lambda b: cp.norm1(b) + cp.norm1(b - 0.2) + cp.norm1(D @ b),
}


@pytest.mark.parametrize("formula", FORMULAS.values(), ids=FORMULAS)
def test_a_formula_agrees_with_a_direct_program(formula):
    fit = (Squared() + 4 * Penalty.from_formula(formula)).fit(X, Y)
    assert_proven(fit, optimum(X, lambda f: cp.square(Y - f), lambda b: 4 * formula(b)))


@pytest.mark.parametrize(
    ("built", "terms"),
    [
        (L1(), lambda b: (cp.abs(b[j]) for j in range(120))),
        (L1().of(lr.Differences()), lambda b: (cp.abs(b[j + 1] - b[j]) for j in range(119))),
        (
            lr.GroupLasso(np.arange(120) // 4),
            lambda b: (2 * cp.norm2(b[j : j + 4]) for j in range(0, 120, 4)),
        ),
    ],
    ids=["lasso", "fused", "groups"],
)
def test_a_long_python_sum_is_solved_as_the_built_in_penalty_is(built, terms):
    X, y = noisy_data(1, 150, 120)
    written = Penalty.from_formula(lambda b: sum(terms(b)))
    ours, theirs = ((Squared() + lam * each).fit(X, y, lam=80) for each in (written, built))
    assert (ours.status, ours.solver, ours.selected) == ("optimal", theirs.solver, theirs.selected)
    np.testing.assert_allclose(ours.coef, theirs.coef, atol=1e-7)


def test_a_chain_of_maxima_is_one_maximum():
    def formula(b):
        return cp.sum(reduce(cp.maximum, [2 * t * b - t**2 for t in np.linspace(-1, 1, 101)]))

    fit = (Squared() + Penalty.from_formula(formula)).fit(X, Y)
    assert fit.status == "optimal"
    np.testing.assert_allclose(fit.coef, (Squared() + lr.L2()).fit(X, Y).coef, atol=1e-3)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        (lambda b: cp.norm1(b) / 0, "divides by zero"),
        (lambda b: cp.norm1(b / np.arange(6)), "divides by zero"),
        (lambda b: cp.quad_over_lin(b, 0), "divides by zero"),
        (lambda b: cp.norm1(b) * (1 / (b.size - 6)), "divides by zero"),
        (lambda b: (1 / np.arange(6)) @ cp.abs(b), "infinite or NaN"),
        (lambda b: cp.sum(reduce(lambda e, _: cp.abs(e), range(3000), b)), "nested too deeply"),
        (lambda b: cp.norm1(reduce(lambda e, _: 1 - e, range(3000), b)), "nested too deeply"),
        (lambda b: cp.norm1(b - cp.Parameter(value=1.0)), "variable or parameter"),
    ],
)
def test_a_formula_that_cannot_be_read_says_why(formula, message):
    with pytest.raises(ValueError, match=message):
        (Squared() + Penalty.from_formula(formula)).fit(X, Y)
