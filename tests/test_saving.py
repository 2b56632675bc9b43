"""Saved models predict exactly as before, and bad files are named."""

import datetime
import enum
import io
import json
import os
import stat
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp

import lossreg as lr
from lossreg import L1, L2, Logistic, Squared, lam

SAVED = Path(__file__).parent / "saved"
FORMAT_1 = SAVED / "format_1.json"
RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(40, 3)) * [1e-7, 1, 1e9], RNG.normal(size=40)
SEASONS = pd.date_range("2024-01-01", periods=3, freq="150D", tz="Europe/Berlin")
FRAME = pd.DataFrame({"a": X[:, 0], "é<b>": list("xyzw") * 10, "c": X[:, 2]})


def again(model):
    model.save(stream := io.StringIO())
    return lr.load(io.StringIO(stream.getvalue()))


@pytest.mark.parametrize("data", [X, sp.csr_array(X), FRAME, pl.from_pandas(FRAME)], ids=type)
@pytest.mark.parametrize(
    "make",
    [
        lambda X: (lr.Huber() + 0.1 * L1()).fit(X, Y, standardize=True, fit_intercept=False),
        lambda X: (lr.Poisson() + L2()).fit(X, np.abs(Y), standardize=True),
        lambda X: lr.BinomialDeviance().fit(X, np.where(Y > 0, "up", "down")),
        lambda X: (lr.Hinge() + L2()).fit(X, Y > 0, standardize=True),
        lambda X: (Squared() + lam * L1()).cv(X, Y, cv=2, relaxed=True, standardize=True).best,
        lambda X: lr.forward_stepwise(X, Y).at(2),
        lambda X: lr.lar(X, Y, standardize=True).at(0.1),
    ],
)
def test_every_kind_of_fit_comes_back_exactly(make, data, tmp_path):
    fit = make(data)
    fit.save(file := tmp_path / "model.json")
    model, document = lr.load(str(file)), json.loads(file.read_text())
    assert np.array_equal(model.coef, fit.coef) and model.selected == fit.selected
    assert np.array_equal(model.decision_function(data), fit.decision_function(data))
    assert np.array_equal(model.predict(data), fit.predict(data))
    assert model.predict(data).dtype == fit.predict(data).dtype
    assert [document[key] for key in ("lam", "status", "gap")] == [fit.lam, fit.status, fit.gap]
    model.save(second := tmp_path / "second.json")
    assert second.read_text() == file.read_text() and len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize(
    "pair",
    [
        [1, 2**62],
        [0.1, np.inf],
        [False, True],
        ["1", "nan"],
        [b"a", b"\xff"],
        [Decimal("1.10"), Decimal("2")],
        [datetime.date(2024, 1, 1), datetime.date(2024, 2, 1)],
        [datetime.time(1), datetime.time(2, 30)],
        pd.date_range("2024-01-01", periods=2, tz="Europe/Paris"),
        pd.date_range("2024-01-01", periods=2),
        pd.to_timedelta([1, 10**12]),
        pd.period_range("2024", periods=2, freq="Q"),
        pd.IntervalIndex.from_breaks([0.5, 2, np.inf]),
        pd.period_range("2024", periods=2, freq="W"),
        pd.period_range("2024", periods=2, freq="Q-MAR"),
        pd.period_range("2024", periods=2, freq="2h"),
        pd.IntervalIndex.from_breaks(pd.to_timedelta([0, 1, 5], "D")),
        pd.IntervalIndex.from_breaks(SEASONS),
        pd.IntervalIndex.from_breaks(SEASONS.tz_convert("UTC")),
        pd.date_range("2024-10-27", periods=2, freq="h", tz="UTC").tz_convert("Europe/Berlin"),
        pd.Index([("a", 1), ("b", 2)], tupleize_cols=False),
    ],
    ids=str,
)
def test_names_levels_and_labels_come_back_equal(pair):
    levels = pd.Categorical.from_codes([0, 1] * 4, pair)
    frame = pd.DataFrame({"g": levels, "x": np.arange(8.0)})
    y = pd.Series(pair)[[0, 1, 0, 1, 0, 1, 1, 0]].reset_index(drop=True)
    fit = (Logistic() + L2()).fit(frame, [0, 1] * 4 if np.inf in list(pair) else y)
    model = again(fit)
    assert model.columns == fit.model.columns and model._columns.levels == fit.model._columns.levels
    assert (
        model.classes.dtype == fit.classes.dtype and model.classes.tolist() == fit.classes.tolist()
    )
    assert np.array_equal(model.predict_proba(frame), fit.predict_proba(frame))


def test_the_objective_is_recorded_in_full():
    objective = Squared() + L1(weights=np.linspace(1, 2, 60))
    objective.fit(RNG.normal(size=(5, 60)), Y[:5]).save(stream := io.StringIO())
    assert json.loads(stream.getvalue())["objective"] == repr(objective)


def test_format_1_loads_for_good_and_needs_no_solver():
    script = f"""
import sys, lossreg, pandas
X = pandas.DataFrame({{"dose": [2.0, 0.0], "site": ["south", "west"]}})
X["age"] = [pandas.Interval(40, 90)] * 2
model = lossreg.load({str(FORMAT_1)!r})
print(model.selected, model.decision_function(X, unseen="baseline"), model.predict(X[:1]))
print(model.predict_proba(X[:1]).round(6), {{"cvxpy", "numba"}} & set(sys.modules))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.splitlines() == [
        "['dose', 'site[south]', 'age[(40, 90]]'] [ 2.25 -0.75] ['ill']",
        "[[0.095349 0.904651]] set()",
    ], done.stderr


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:-30], "truncated"),
        (lambda text: "", "truncated"),
        (lambda text: "[1]", "not a saved lossreg model"),
        (lambda text: '{"format": 1}', "not a saved lossreg model"),
        (lambda text: text.replace('"format": 1', '"format": 4'), "format 4.*Upgrade"),
        (lambda text: text.replace('"intercept"', '"level"'), "lacks the entry 'intercept'"),
        (lambda text: text.replace("0.75,", "NaN,"), "is no number"),
        (lambda text: text.replace("0.75,", ""), "5 columns have 4 coefficients"),
        (lambda text: text.replace('"Interval"', '"eval"'), "damaged"),
        (lambda text: text.replace('"pandas"', '"os.path"'), "damaged"),
    ],
)
def test_a_bad_file_is_named(change, message, tmp_path):
    (file := tmp_path / "bad.json").write_text(change(FORMAT_1.read_text()))
    with pytest.raises(ValueError, match=rf"bad\.json .*{message}"):
        lr.load(file)


def test_a_failed_write_leaves_the_old_file_whole(tmp_path, monkeypatch):
    (file := tmp_path / "model.json").write_text("old")
    colour = enum.Enum("Colour", "RED BLUE")
    odd = Squared().fit(pd.DataFrame({"g": pd.Categorical([*colour] * 2, [*colour])}), [1, 2, 1, 3])
    with pytest.raises(TypeError, match="has the type Colour"):
        odd.save(file)

    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(OSError, match=r"No space.*model\.json"):
        Squared().fit(X, Y).save(file)
    assert file.read_text() == "old" and list(tmp_path.iterdir()) == [file]


def document_of(model):
    model.save(stream := io.StringIO())
    return json.loads(stream.getvalue())


def from_document(document):
    return lr.load(io.StringIO(json.dumps(document)))


@pytest.mark.parametrize("offset", [None, np.sin(np.arange(40))])
@pytest.mark.parametrize(
    ("loss", "classes", "version"),
    [(Logistic(), 2, 1), (lr.Multinomial(), 3, 2), (lr.Exponential(), 3, 3), (lr.Hinge(), 4, 3)],
)
def test_a_classifier_has_one_model_that_comes_back(loss, classes, version, offset):
    y = np.array(list("abcd"))[np.arange(40) % classes]
    if offset is not None and version == 2:
        offset = np.outer(offset, range(classes))
    estimator = lr.LossClassifier(loss + lam * L2(), lam=1, standardize=True)
    model = again(estimator.fit(FRAME, y, offset=offset).model_)
    assert document_of(model) == document_of(estimator.model_)
    assert document_of(model)["format"] == max(version, 1 if offset is None else 2)
    assert np.array_equal(model.predict(FRAME, offset=offset), estimator.predict(FRAME, offset))
    if hasattr(estimator, "predict_proba"):
        found = model.predict_proba(FRAME, offset=offset)
        assert np.array_equal(found, estimator.predict_proba(FRAME, offset))
    if version == 3:
        apart = [fit.decision_function(FRAME, offset=offset) for fit in estimator.fit_]
        np.testing.assert_allclose(model.decision_function(FRAME, offset=offset).T, apart)


def test_format_3_loads_for_good():
    model = lr.load(SAVED / "format_3_one_vs_rest.json")
    odds = np.exp([1.5, 0, -1.5])
    shares = odds / (1 + odds)
    np.testing.assert_allclose(model.predict_proba([[2]]), [shares / shares.sum()])
    assert model.predict([[2], [-4]]).tolist() == ["a", "c"]
    seasons = pd.DataFrame({"when": pd.IntervalIndex.from_breaks(SEASONS)})
    model = lr.load(SAVED / "format_3_zones.json")
    assert model.predict(seasons).tolist() == [1, 3]
    assert model.columns == [f"when[{seasons.when[1]}]"]


def test_format_3_takes_the_raw_table_of_an_expanded_model():
    model = lr.load(SAVED / "format_3_expanded.json")
    raw = pd.DataFrame({"age": [30, 80, None], "power": [3, 4, 9], "sex": ["f", "m", None]})
    f = [0.5, 3 + 8 + 16 + 64, 1 + 4 + 8 + 32 + 128]
    np.testing.assert_allclose(model.predict(raw), np.exp(np.divide(f, 64)))
    assert document_of(model) == json.loads((SAVED / "format_3_expanded.json").read_text())


def test_format_1_loads_intervals_whose_zone_has_no_name():
    seasons = pd.DataFrame({"when": pd.IntervalIndex.from_breaks(SEASONS)})
    assert lr.load(SAVED / "format_1_zones.json").predict(seasons).tolist() == [1, 3]


def test_a_zone_is_named_only_where_it_is_needed():
    frame = pd.DataFrame({"when": pd.Categorical(SEASONS)})
    assert document_of(Squared().fit(frame, [1, 2, 3]))["format"] == 1


def test_what_would_not_load_is_not_saved():
    ages = pd.Categorical(np.array([1, 10**6], "timedelta64[D]").astype("timedelta64[s]"))
    with pytest.raises(TypeError, match="would not be read back"):
        Squared().fit(pd.DataFrame({"age": ages}), [1, 2]).save(io.StringIO())


def test_labels_of_a_very_wide_dtype_come_back():
    fit = (Logistic() + L2()).fit([[0], [1]], np.array(["no", "yes"], "U600000"))
    assert again(fit).predict([[9]]) == ["yes"]


def places(entry, path=()):
    """The path to everything in a document."""
    if isinstance(entry, dict | list):
        for key in entry if isinstance(entry, dict) else range(len(entry)):
            yield (*path, key)
            yield from places(entry[key], (*path, key))


DAMAGE = [None, True, -1, 10**400, 1e999, "U999999999", [], [[1]], {}, {"type": "date", "value": 1}]


@pytest.mark.parametrize("file", sorted(SAVED.iterdir()), ids=lambda file: file.stem)
def test_whatever_is_damaged_a_file_is_refused_or_is_a_whole_model(file):
    """A changed name or number may still make a model, which must then save as it was read."""
    for *parents, key in places(json.loads(file.read_text())):
        for damage in DAMAGE:
            document = entry = json.loads(file.read_text())
            for parent in parents:
                entry = entry[parent]
            entry[key] = damage
            try:
                model = from_document(document)
            except ValueError as error:
                assert str(error).startswith("The file") and len(str(error)) < 600
            else:
                assert damage not in ([[1]], {})
                assert document_of(model)["coef"] == document["coef"]


@pytest.mark.parametrize(
    ("file", "edit"),
    [
        ("format_1", {"log_odds_factor": -1}),
        ("format_1", {"log_odds_factor": [1]}),
        ("format_1", {"classes": None}),
        ("format_1", {"classes": {"dtype": "U30000000", "values": ["no", "yes"]}}),
        ("format_1", {"classes": {"dtype": "(9999,9999)f8", "values": [0, 1]}}),
        ("format_1", {"classes": {"dtype": "U2", "values": ["no", "yes"]}}),
        ("format_1", {"classes": {"dtype": "i8", "values": [0.2, 0.7]}}),
        ("format_1", {"classes": {"dtype": "O", "values": ["no", "no"]}}),
        ("format_1", {"classes": {"dtype": "O", "values": "ny"}}),
        ("format_1", {"link": "log"}),
        ("format_1", {"format": True}),
        ("format_1", {"status": "fine"}),
        ("format_1", {"gap": -1}),
        ("format_1", {"lam": "1"}),
        ("format_2_cox", {"format": 1}),
        ("format_2_cox", {"columns": 10**18}),
        ("format_2_cox", {"columns": True}),
        ("format_2_cox", {"link": "identity"}),
        ("format_2_cox", {"baseline": {"times": [], "log_hazards": []}}),
        ("format_2_cox", {"baseline": {"times": [2, 1], "log_hazards": [1, 2]}}),
        ("format_2_classes", {"classes": None}),
        ("format_2_classes", {"outputs": ["b", "a", "c"]}),
        ("format_2_classes", {"link": "identity"}),
        ("format_2_classes", {"log_odds_factor": 1}),
        ("format_3_one_vs_rest", {"format": 2}),
        ("format_3_one_vs_rest", {"lam": [1]}),
    ],
)
def test_entries_that_cannot_be_right_are_refused(file, edit):
    with pytest.raises(ValueError, match="damaged"):
        from_document(json.loads((SAVED / f"{file}.json").read_text()) | edit)


MODEL = lr.load(FORMAT_1)
posix_only = pytest.mark.skipif(os.name != "posix", reason="It needs pipes, links and owners.")


@posix_only
def test_a_pipe_is_written_to(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        MODEL.save(pipe)
        assert pipe.is_fifo() and reader.read() == FORMAT_1.read_text()


@posix_only
@pytest.mark.parametrize("link", [None, os.link, os.symlink])
def test_a_file_keeps_its_owner_mode_and_links(link, tmp_path):
    (file := tmp_path / "model.json").write_text("old" * 1000)
    file.chmod(0o640)
    if os.geteuid() == 0:
        os.chown(file, 1234, 5678)
    before = file.stat()
    name = tmp_path / "link" if link else file
    if link:
        link(file, name)
    MODEL.save(name)
    after = file.stat()
    assert file.read_text() == FORMAT_1.read_text() and name.samefile(file)
    assert (after.st_uid, after.st_gid) == (before.st_uid, before.st_gid)
    assert stat.S_IMODE(after.st_mode) == 0o640 and set(tmp_path.iterdir()) == {file, name}


@posix_only
@pytest.mark.parametrize("old", ["old", "old" * 1000], ids=["shorter", "longer"])
def test_a_failed_write_in_place_puts_the_old_content_back(old, tmp_path, monkeypatch):
    (file := tmp_path / "model.json").write_text(old)
    os.link(file, tmp_path / "link")

    def full(descriptor):
        if os.path.samestat(os.fstat(descriptor), file.stat()):
            raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(OSError, match="No space"):
        MODEL.save(file)
    assert file.read_text() == old and len(list(tmp_path.iterdir())) == 2


def test_a_file_that_may_not_be_replaced_is_written_in_place(tmp_path, monkeypatch):
    (file := tmp_path / "model.json").write_text("old")

    def refuse(*_):
        raise PermissionError(1, "Operation not permitted")

    monkeypatch.setattr("os.replace", refuse)
    MODEL.save(file)
    assert file.read_text() == FORMAT_1.read_text() and list(tmp_path.iterdir()) == [file]
