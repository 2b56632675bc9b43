"""Which solver takes which problem: the tables in the docs, and the rules of "auto"."""

import re
from pathlib import Path

import numpy as np
import pytest
from formulas import LOSSES, noisy_data, target_for

import lossreg as lr
from lossreg import L0, L1, L2, lam

DOCS = Path(__file__).parent.parent / "docs"
NATIVE = {"H": "homotopy", "D": "descent", "L": "lagrangian", "B": "branch_and_bound"}
X, Y = noisy_data(0, p=4)


def pairs_in(page, heading):
    """The loss, the penalty and the text of each cell in the table under a heading."""
    section = (DOCS / page).read_text().split(f"## {heading}\n")[1].split("\n## ")[0]
    head, _, *rows = [line.split("|")[1:-1] for line in section.split("\n") if line[:1] == "|"]
    losses = {type(loss).__name__: loss for loss in LOSSES}
    names = [re.findall(r"(\w+)`", cell)[0] for cell in head[1:]]
    terms = [
        lr.GroupLasso([0, 0, 1, 1]) if name == "GroupLasso" else getattr(lr, name)()
        for name in names
    ]
    found = [
        (losses[name], term, cell.strip())
        for first, *cells in rows
        for name in re.findall(r"`(\w+)`", first)
        for term, cell in zip(terms, cells, strict=True)
    ]
    assert len(found) == len(LOSSES) * len(terms)
    return found


@pytest.mark.parametrize(
    ("loss", "penalty", "cell"), pairs_in("solvers.md", "Native solvers"), ids=str
)
def test_the_table_of_native_solvers(loss, penalty, cell):
    objective, y = loss + lam * penalty, target_for(loss, Y)
    for letter, solver in NATIVE.items():
        if letter in cell:
            path = objective.path(X, y, solver=solver, max_size=2)
            fit = path.at(path.lambdas[-1])
            stored = path.coefs[path.lambdas == fit.lam]
            assert fit.status == "optimal" and np.abs(stored - fit.coef).max(axis=1).min() < 1e-9
        else:
            with pytest.raises(ValueError, match=f"{solver} cannot solve"):
                objective.path(X, y, solver=solver)


@pytest.mark.parametrize(
    ("loss", "penalty", "cell"), pairs_in("paths.md", "Which paths are exact"), ids=str
)
def test_the_table_of_exact_paths(loss, penalty, cell):
    path = (loss + lam * penalty).path(X, target_for(loss, Y), max_size=0)
    assert path.exact == (cell == "exact")


@pytest.mark.parametrize(
    ("objective", "shape", "for_fit", "for_path"),
    [
        (lr.Squared() + lam * L0(), (30, 4), "branch_and_bound", "branch_and_bound"),
        (lr.Squared() + lam * L1(), (12_000, 5), "homotopy", "homotopy"),
        (lr.Squared() + lam * L1(), (1100, 1100), "descent", "homotopy"),
        (lr.Squared() + lam * L2(), (400, 400), "descent", "homotopy"),
        (lr.Huber() + lam * L1(), (30, 60), "homotopy", "homotopy"),
        (lr.Huber() + lam * L1(), (60, 30), "descent", "homotopy"),
        (lr.Huber() + lam * L1(), (12_000, 5), "descent", "descent"),
        (lr.Logistic() + lam * L1(), (30, 60), "descent", "descent"),
        (lr.Absolute() + lam * L1(), (60, 30), "homotopy", "homotopy"),
        (lr.Absolute() + lam * L1(), (1100, 2), "row_screening", "homotopy"),
        (lr.Absolute() + lam * L1(), (1100, 80), "lagrangian", "homotopy"),
        (lr.Absolute() + lam * L1(), (12_000, 2), "row_screening", "simplex"),
        (lr.Logistic() + lam * lr.SortedL1(), (30, 4), "proximal", "proximal"),
        (lr.Logistic() + lam * lr.Linf(), (30, 4), "proximal", "proximal"),
        (lr.Squared() + lam * lr.Linf(), (20, 50), "homotopy", "homotopy"),
        (lr.Squared() + lam * lr.Linf(), (20, 150), "proximal", "homotopy"),
        ((lr.Squared() + lam * L2()).subject_to(lr.Bounds(0)), (20, 150), "descent", "homotopy"),
        ((lr.Absolute() + lam * L2()).subject_to(lr.Bounds(0)), (20, 150), "proximal", "homotopy"),
    ],
    ids=str,
)
def test_what_auto_picks(objective, shape, for_fit, for_path):
    A = np.random.default_rng(0).standard_normal(shape)
    y = np.sign(A[:, 0] + A[::-1, 1])
    assert objective.fit(A, y, lam=shape[0] / 4).solver == for_fit
    assert f"by {for_path}:" in repr(objective.path(A, y, max_size=1))
