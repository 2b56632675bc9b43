import pickle
from dataclasses import FrozenInstanceError

import numpy as np
import pandas as pd
import pytest
from formulas import LOSSES, noisy_data

import lossreg
from lossreg import (
    L1,
    L2,
    Absolute,
    Bounds,
    Dantzig,
    ElasticNet,
    GroupLasso,
    Hinge,
    Huber,
    Linear,
    Linf,
    Quantile,
    Squared,
    lam,
)

TERMS = [
    *LOSSES,
    lam,
    lam / 2,
    L1(weights=np.array([1, 0, 2.5])),
    ElasticNet(0.5, 2, weights={"age": 0}),
    GroupLasso(["a", "a", "b"], weights={"b": 2}),
    GroupLasso({"age": 1, "bmi": 2}),
    Bounds(0, [1, np.inf, None]),
    Linear({"age": 1, "bmi": -1}, upper=0),
    Squared().mean() / 2 + 0.1 * L1(),
    Hinge() + lam / 2 * L2(),
    Huber(30) + lam * (L1() + 0.5 * Linf()) + L2(),
    Absolute() + lam * Dantzig(),
    Squared().mean().subject_to(L1() + 2 * L2() <= 3),
    (2 * Squared()).subject_to(Bounds(lower={"age": 0})),
    (Quantile(0.9) + lam * L1()).subject_to(Linear([[1, 2], [3, 4]], [0, 1], 5), Linf() <= 1),
]


@pytest.mark.parametrize("term", TERMS, ids=repr)
def test_repr_and_pickle_give_an_equal_term(term):
    for copy in [eval(repr(term), vars(lossreg)), pickle.loads(pickle.dumps(term))]:
        assert copy == term
        assert hash(copy) == hash(term)
    assert [other for other in TERMS if other == term] == [term]


def test_repr_reads_as_the_code():
    assert repr(Huber(delta=30) + lam * L1()) == "Huber(delta=30) + lam * L1()"
    assert repr(Squared().subject_to(L1() <= 2)) == "Squared().subject_to(L1() <= 2)"


def test_spellings_of_one_objective_are_equal():
    objective = Squared() + lam / 2 * L1()
    assert objective == Squared() + L1() * lam / 2 == 0.5 * lam * L1() + Squared()
    assert objective == sum([Squared(), np.float32(0.5) * (lam * L1())])
    assert objective == (2 * Squared() + lam * L1()) / np.int64(2)
    assert sum([L1()]) == L1() and hash(1 * L1()) == hash(L1())
    assert objective != Squared() + 0.5 * L1()


def test_terms_cannot_change():
    weights = np.array([1.0, 2.0])
    term = L1(weights=weights)
    weights[0] = 9
    assert term == L1(weights=[1, 2])
    with pytest.raises(FrozenInstanceError):
        term.weights = None
    with pytest.raises(TypeError):
        L1(weights={"a": 1}).weights["a"] = 2


def test_a_labelled_series_is_a_mapping():
    assert L1(weights=pd.Series({"b": 2, "a": 0})) == L1(weights={"a": 0, "b": 2})
    assert L1(weights=pd.Series([2, 0])) == L1(weights=[2, 0])


def test_mean_divides_by_the_total_weight():
    X, y = noisy_data(0)
    weight = np.linspace(0.5, 3, len(y))
    mean = (Absolute().mean() + 0.1 * L1()).fit(X, y, sample_weight=weight)
    total = (Absolute() + 0.1 * weight.sum() * L1()).fit(X, y, sample_weight=weight)
    assert mean.objective == pytest.approx(total.objective / weight.sum(), rel=1e-12)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("Squared() + Absolute()", r"two losses: Squared\(\) and Absolute\(\)"),
        ("-1 * L1()", "multiplier must be finite and non-negative, not -1"),
        ("-lam * L1()", "non-negative"),
        ("float('nan') * L1()", "finite"),
        ("Squared() - L1()", "cannot be subtracted"),
        ("L1() / 0", "divisor must be finite and positive"),
        ("lam * Squared()", "never the loss"),
        ("lam * (lam * L1())", "only once"),
        ("(Squared() + L1()).mean()", "summed loss"),
        ("Squared() <= 1", "Only penalties"),
        ("lam * L1() <= 1", "without lam"),
        ("L1() <= -1", "non-negative"),
        ("Dantzig() <= 1", "no value of its own"),
        ("Squared() + lam * Dantzig() + L2()", "combines with no other penalty"),
        ("Huber(0)", "delta must be finite and positive"),
        ("Quantile(1)", "strictly between 0 and 1"),
        ("ElasticNet(l1=-1)", "l1 must be"),
        ("L1(weights={'age': -1})", "weight of 'age' must be finite and non-negative"),
        ("L2(weights=[1, float('nan')])", "missing value"),
        ("GroupLasso([1, None])", "one label per column"),
        ("Linear([1, 1], lower=2, upper=1)", "infeasible"),
        ("Linear([[1, 1]], lower=[0, 0])", "A has 1 rows"),
    ],
)
def test_bad_terms_name_the_cause(code, message):
    with pytest.raises(ValueError, match=message):
        eval(code, vars(lossreg))


def test_misuse_is_a_type_error():
    with pytest.raises(TypeError, match="not a constraint"):
        Squared().subject_to(L1())
    with pytest.raises(TypeError, match="neither true nor false"):
        bool(L1() <= 1)
    with pytest.raises(TypeError, match="cannot be subclassed"):
        type("Mine", (Squared,), {})
