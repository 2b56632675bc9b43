"""Every row of a Dask input keeps its own y, weight, offset and fold, in whatever order."""

import itertools

import cvxpy as cp
import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import r2_score
from sklearn.model_selection import GroupKFold, PredefinedSplit, StratifiedKFold, TimeSeriesSplit

import lossreg as lr
from lossreg import L1, Logistic, Squared, lam

N = 240
NAMES = ["a", "b", "site"]
LASSO = Squared() + lam * L1()
LOGIT = Logistic() + lam * L1()
GRID = [20.0, 2.0]


def draw():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(N, 2)), columns=["a", "b"])
    f = 1.5 * table.a - table.b
    return table.assign(
        site=pd.Categorical(rng.choice(list("pqr"), N)),
        id=range(N),
        y=f + rng.normal(size=N),
        label=np.where(rng.logistic(size=N) < f, "yes", "no"),
        kind=np.digitize(f + rng.normal(size=N), [-1, 1]),
        claims=rng.poisson(np.exp(f / 2)),
        w=rng.integers(0, 3, N),
        offset=rng.integers(0, 2, N) / 2,
        fold=rng.choice(list("uvw"), N),
        group=2**60 + rng.integers(0, 12, N),
    )


TABLE = draw()
FRAME = dd.from_pandas(TABLE, npartitions=3)
SEEDS = itertools.count()


def scramble(part):
    return part.sample(frac=1, random_state=next(SEEDS)).reset_index(drop=True)


def scrambled(frame):
    """Each pass finds the rows of each block in another order."""
    return frame.map_partitions(scramble, meta=frame._meta)


SHUFFLES = {
    "merge": lambda frame: frame.merge(dd.from_pandas(TABLE[["id"]][::-1], 2, sort=False), on="id"),
    "broadcast": lambda frame: frame.merge(dd.from_pandas(TABLE[["id"]], 2), broadcast=True),
    "drop_duplicates": lambda frame: frame.drop_duplicates("id"),
    "shuffle": lambda frame: frame.shuffle("id"),
    "sort_values": lambda frame: frame.sort_values("kind"),
}
MOVING = scrambled(FRAME.drop_duplicates("id"))


@pytest.fixture(autouse=True)
def one_thread():
    with dask.config.set(scheduler="sync"):
        yield


@pytest.fixture(scope="module")
def parquet(tmp_path_factory):
    """Its divisions are unknown, and each partition's index starts from 0."""
    folder = tmp_path_factory.mktemp("parquet")
    FRAME.to_parquet(folder, write_index=False)
    return dd.read_parquet(folder).categorize(["site"])


def extras(frame):
    return {"sample_weight": frame.w, "offset": frame.offset}


def assert_same_cv(found, expected):
    assert_allclose(found.mean, expected.mean, rtol=1e-7)
    assert_allclose(found.se, expected.se, rtol=1e-5, atol=1e-12)
    assert_allclose(found.best.coef, expected.best.coef, atol=1e-7)


@pytest.mark.parametrize("how", SHUFFLES)
@pytest.mark.long
def test_fits_after_a_shuffle(how):
    frame = SHUFFLES[how](FRAME)
    for loss, y in [(Squared(), "y"), (Logistic(), "label")]:
        found, expected = (loss.fit(x[NAMES], x[y], **extras(x)) for x in (frame, TABLE))
        assert found.status == "optimal"
        assert_allclose(found.coef, expected.coef, atol=1e-7)


UNEVEN = lr.Loss.from_formula(lambda y, f: cp.multiply(np.where(y == 1, 9, 1), cp.square(y - f)))


@pytest.mark.parametrize(
    ("loss", "y"),
    [
        (Squared(), "y"),
        (Logistic(), "label"),
        pytest.param(lr.Poisson(), "claims", marks=pytest.mark.long),
        pytest.param(UNEVEN, "claims", marks=pytest.mark.long),
    ],
)
def test_folds_hold_though_the_order_changes_in_every_pass(loss, y):
    objective = loss + lam * L1()
    found, expected = (
        objective.cv(x[NAMES], x[y], cv=x.fold, lambdas=GRID, **extras(x)) for x in (MOVING, TABLE)
    )
    assert_same_cv(found, expected)


@pytest.mark.parametrize(
    ("objective", "y"), [(LASSO, "y"), pytest.param(LOGIT, "label", marks=pytest.mark.long)]
)
def test_groups_stay_together_in_any_order(objective, y):
    """With a fold for each group, the folds do not depend on the order."""
    found, expected = (
        objective.cv(x[NAMES], x[y], cv=GroupKFold(12), groups=x.group, lambdas=[5.0])
        for x in (MOVING, TABLE)
    )
    assert_same_cv(found, expected)


@pytest.mark.long
def test_dealt_folds_stay_the_same_in_every_pass():
    """If they did not, the folds' fits would not be proven, which warns."""
    found = LOGIT.cv(MOVING[NAMES], MOVING.label, cv=3, lambdas=GRID)
    assert_allclose(found.mean, LOGIT.cv(TABLE[NAMES], TABLE.label, lambdas=GRID).mean, rtol=0.1)


@pytest.mark.long
def test_searches_and_estimators_in_a_changing_order():
    calls = [
        lambda x: lr.best_subset(x[NAMES], x.y, **extras(x)).at(2).coef,
        lambda x: lr.lar(x[NAMES], x.y, **extras(x)).at(5).coef,
        lambda x: lr.SubsetSelector("bic").fit(x[NAMES], x.y, offset=x.offset).model_.coef,
        lambda x: lr.LossRegressor(cv=x.fold).fit(x[NAMES], x.y, **extras(x)).coef_,
        lambda x: lr.LossClassifier(lam=2).fit(x[NAMES], x.label, **extras(x)).coef_,
        lambda x: (
            lr.LossClassifier(lam=2, class_weight="balanced").fit(x[NAMES], x.kind, x.w).coef_
        ),
    ]
    for call in calls:
        assert_allclose(call(MOVING), call(TABLE), atol=1e-6)


def test_successes_and_failures_keep_their_rows():
    objective = lr.Binomial() + 9 * L1()
    found, expected = (
        objective.fit(x[NAMES], x[["claims", "kind"]], standardize=True) for x in (MOVING, TABLE)
    )
    assert_allclose(found.coef, expected.coef, atol=1e-7)


def test_predictions_and_scores_keep_their_offsets():
    model = lr.LossRegressor(lam=1).fit(TABLE[NAMES], TABLE.y, offset=TABLE.offset)
    expected = model.predict(TABLE[NAMES], TABLE.offset)
    assert_allclose(np.sort(model.predict(MOVING[NAMES], MOVING.offset)), np.sort(expected))
    assert_allclose(model.predict(TABLE[NAMES], FRAME.offset), expected)
    score = r2_score(TABLE.y, expected, sample_weight=TABLE.w)
    assert model.score(MOVING[NAMES], MOVING.y, **extras(MOVING)) == pytest.approx(score)
    classifier = lr.LossClassifier(lam=1).fit(TABLE[NAMES], TABLE.label)
    assert classifier.score(MOVING[NAMES], MOVING.label) == classifier.score(
        TABLE[NAMES], TABLE.label
    )


@pytest.mark.parametrize("cv", [3, TimeSeriesSplit(2), np.arange(N) % 3], ids=type)
@pytest.mark.parametrize(
    ("objective", "y"), [(LASSO, "y"), pytest.param(LOGIT, "label", marks=pytest.mark.long)]
)
def test_cv_on_plain_parquet(objective, y, cv, parquet):
    assert not parquet.known_divisions
    found, expected = (
        objective.cv(x[NAMES], x[y], cv=cv, lambdas=GRID, sample_weight=x.w)
        for x in (parquet, TABLE)
    )
    assert_same_cv(found, expected)


@pytest.mark.long
def test_in_a_fixed_order_any_argument_may_be_in_memory(parquet):
    options = {"lambdas": GRID, "cv": StratifiedKFold(2)}
    expected = LASSO.cv(TABLE[NAMES], TABLE.kind, **options)
    regrouped = parquet.kind.repartition(npartitions=5)
    for X, y in [(parquet, TABLE.kind), (parquet, regrouped), (TABLE, parquet.kind)]:
        assert_same_cv(LASSO.cv(X[NAMES], y, **options), expected)
    model = lr.LossClassifier(lambdas=GRID, cv=2)
    found = model.fit(parquet[NAMES], parquet.kind).cv_[1]
    assert_same_cv(found, model.fit(TABLE[NAMES], TABLE.kind).cv_[1])


@pytest.mark.parametrize("how", SHUFFLES)
def test_each_kind_of_shuffle_is_recognized(how):
    with pytest.raises(ValueError, match="cannot be paired"):
        Squared().fit(SHUFFLES[how](FRAME)[NAMES], TABLE.y)


@pytest.mark.parametrize("how", ["drop_duplicates", pytest.param("merge", marks=pytest.mark.long)])
def test_what_did_not_come_through_the_shuffle_is_refused(how):
    frame = SHUFFLES[how](FRAME)
    X, held = frame[["a", "b"]], frame.compute()
    fit = Squared().fit(X, frame.y, offset=frame.offset)
    for name, call in [
        ("y", lambda: Squared().fit(X, held.y)),
        ("y", lambda: Logistic().fit(X, FRAME.label)),
        ("y", lambda: Squared().fit(held[["a", "b"]], frame.y)),
        ("y", lambda: Squared().fit(X.to_dask_array(), frame.y.to_dask_array())),
        ("y", lambda: lr.LossClassifier().fit(X, held.label)),
        ("y", lambda: lr.LossRegressor().fit(held[["a", "b"]], frame.y)),
        ("sample_weight", lambda: lr.lar(X, frame.y, sample_weight=held.w)),
        ("groups", lambda: LASSO.cv(X, frame.y, groups=held.group)),
        ("cv", lambda: LASSO.cv(X, frame.y, cv=held.fold)),
        ("offset", lambda: fit.predict(X, offset=held.offset)),
        ("offset", lambda: fit.predict(held, offset=frame.offset)),
    ]:
        with pytest.raises(ValueError, match=f"X and {name} cannot be paired.*persist"):
            call()
    for cv in [[(np.arange(100), np.arange(100, N))], PredefinedSplit(np.arange(N) % 2)]:
        with pytest.raises(ValueError, match="positions"):
            LASSO.cv(X, frame.y, cv=cv)


def test_persisting_and_taking_rows_of_an_array_fix_the_order():
    expected = Squared().fit(TABLE[["a", "b"]], TABLE.y).coef
    frame = SHUFFLES["merge"](FRAME).persist()
    assert_allclose(Squared().fit(frame[["a", "b"]], frame.y.compute()).coef, expected)
    order = np.random.default_rng(0).permutation(N)
    X = da.from_array(TABLE[["a", "b"]].to_numpy(), 50)[order]
    assert_allclose(Squared().fit(X, TABLE.y.to_numpy()[order]).coef, expected)


@pytest.mark.parametrize("fit", [Squared().fit, Logistic().fit, lr.LossClassifier(lam=1).fit])
def test_one_index_in_two_orders_is_refused(fit):
    table = TABLE.sample(frac=1, random_state=0)
    X = dd.from_pandas(table[["a"]], 3)  # It sorts by the index.
    y = (table.y > 0).astype(int)
    for arguments in [(X, y), (X, dd.from_pandas(y, 3, sort=False)), (table[["a"]], X.a > 0)]:
        with pytest.raises(ValueError, match="different orders"):
            fit(*arguments)


def test_rows_that_change_between_passes_are_refused():
    dropping = scrambled(FRAME).map_partitions(lambda part: part[:70])
    for X, y in [(dropping, dropping.label), (scrambled(FRAME), TABLE.label.to_numpy())]:
        with pytest.raises(ValueError, match="other rows than in an earlier pass"):
            Logistic().fit(X[NAMES], y)


@pytest.mark.long
def test_rounding_that_changes_between_passes_is_not():
    def centre(part):
        return part.assign(a=part.a + 1e-15 * (next(SEEDS) % 3))

    frame = MOVING.map_partitions(centre, meta=MOVING._meta)
    found, expected = (LOGIT.fit(x[NAMES], x.label, lam=2) for x in (frame, TABLE))
    assert_allclose(found.coef, expected.coef, atol=1e-7)


@pytest.mark.long
def test_a_merge_on_a_cluster(client):
    with dask.config.set(scheduler=None), client.as_current():
        frame = FRAME.merge(dd.from_pandas(TABLE[["id"]], 3), on="id", shuffle_method="p2p")
        with pytest.raises(ValueError, match="cannot be paired"):
            Squared().fit(frame[NAMES], TABLE.y)
        found = LOGIT.cv(frame[NAMES], frame.label, cv=frame.fold, lambdas=[5.0])
        kept = frame.persist()
        fit = Squared().fit(kept[NAMES], kept.y.compute())
    assert_same_cv(found, LOGIT.cv(TABLE[NAMES], TABLE.label, cv=TABLE.fold, lambdas=[5.0]))
    assert_allclose(fit.coef, Squared().fit(TABLE[NAMES], TABLE.y).coef)
