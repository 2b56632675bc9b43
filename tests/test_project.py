"""The README, the docs, the problems, the benchmarks and the packaging all work as they say."""

import ast
import re
from dataclasses import replace
from graphlib import TopologicalSorter
from itertools import product
from pathlib import Path

import pytest
from matplotlib.image import imread
from sampling import sample_cases

import benchmarks.__main__ as benchmark
import lossreg
import problems.__main__ as demo
from benchmarks import everyday, small
from benchmarks.rows import ROWS
from lossreg.results import cross_check

ROOT = Path(__file__).parent.parent
LAYERS = [
    "data",
    "model",
    "results",
    "solvers",
    "validation",
    "calls",
    "terms",
    "selection",
    "estimators",
]


def code_in(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(), flags=re.DOTALL)


@pytest.mark.parametrize(
    "page",
    [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if code_in(page)],
    ids=lambda page: page.name,
)
def test_the_examples_run(page):
    exec("\n".join(code_in(page)), {"__name__": "example"})


def test_the_problems_are_all_listed(capsys):
    assert demo.main([]) == 0
    listed = [line.split()[0] for line in capsys.readouterr().out.splitlines()]
    assert sorted(listed) == sorted(file.stem for file in ROOT.glob("problems/[a-z]*.py"))
    assert re.findall(r"^\| `(\w+)`", (ROOT / "docs/problems.md").read_text(), re.M) == listed


@pytest.mark.parametrize("name", demo.NAMES)
def test_each_problem_proves_its_claims_and_saves_its_figure(name, capsys, tmp_path):
    assert demo.main([name, "--out", str(tmp_path)]) == 0
    assert "\ntrue " in capsys.readouterr().out and imread(tmp_path / f"{name}.png").std() > 0


def test_the_demo_passes_and_can_fail(capsys, monkeypatch, tmp_path):
    assert demo.main(["diabetes", "--out", str(tmp_path)]) == 0
    output = capsys.readouterr().out
    assert "bmi enters" in output and "s3 leaves" in output and output.count(": ok") == 2
    judge = cross_check._judge
    monkeypatch.setattr(
        cross_check, "_judge", lambda p, lam, theta, *rest: judge(p, lam, 0.9 * theta, *rest)
    )
    assert demo.main(["diabetes", "--out", str(tmp_path)]) == 1
    assert "FALSE  OSQP" in capsys.readouterr().out


def test_the_api_page_has_every_public_name():
    lists = re.findall(r"members: \[(.*?)]", (ROOT / "docs/api.md").read_text(), flags=re.DOTALL)
    assert sorted(re.findall(r"\w+", " ".join(lists[1:]))) == sorted(lossreg.__all__)


def test_the_benchmarks_run_at_a_tiny_size(capsys, monkeypatch):
    monkeypatch.setattr("benchmarks.race._REPEATS", 1)
    in_other_processes = ["glmnet", "adelie", "quantreg", "leaps", "lmSubsets", "genlasso", "hqreg"]
    assert benchmark.main(["--scale", "0.05", "--without", *in_other_processes]) == 0
    output = capsys.readouterr().out
    assert output.count("lossreg") == len(ROWS) and "misses" not in output
    # A path of another objective must fail the harness's own check.
    monkeypatch.setitem(
        ROWS, "wide", replace(ROWS["wide"], objective=2 * ROWS["huber"].objective / 3, peers=())
    )
    assert benchmark.main(["wide", "--scale", "0.05"]) == 1


def test_the_everyday_benchmark_runs(capsys, monkeypatch):
    monkeypatch.setattr("benchmarks.everyday._REPEATS", 1)
    assert everyday.main(["hitters_net", "--without", "glmnet", "adelie"]) == 0
    assert "Over sklearn in 1 runs" in capsys.readouterr().out


def test_the_benchmark_of_fixed_costs_runs(capsys):
    small.main(["--rounds", "1", "--warm"])
    assert capsys.readouterr().out.count("times as fast") == 6


def test_imports_run_one_way():
    graph = {}
    for file in ROOT.glob("lossreg/**/*.py"):
        module = ".".join(file.relative_to(ROOT).with_suffix("").parts)
        found = [
            node
            for node in ast.walk(ast.parse(file.read_text()))
            if isinstance(node, ast.ImportFrom)
        ]
        graph[module] = {
            name
            for node in found
            for name in [node.module, *(f"{node.module}.{each.name}" for each in node.names)]
            if name.startswith("lossreg.")
        }
    TopologicalSorter(graph).prepare()

    def layer(module):
        name = module.split(".")[1]
        return LAYERS.index(name) if name in LAYERS else len(LAYERS) if name == "__init__" else -1

    assert not [
        (module, other)
        for module in graph
        for other in graph[module]
        if layer(other) > layer(module)
    ]


def test_the_readme_shows_lars_path_wrong_and_lossreg_right(capsys):
    exec(code_in(ROOT / "README.md")[1], {})
    theirs, ours = capsys.readouterr().out.split("Cross-check")[1:]
    assert "6 points: FAILED" in theirs and "and 4 more: not optimal" in theirs and ": ok" in ours


@pytest.mark.parametrize("one_in", [2, 5, 30])
def test_a_sample_of_a_sweep_has_every_value(one_in):
    cases = list(product("abcde", range(4), ["HIGHS", "SCIP", "auto"]))
    chosen = [cases[k] for k in sample_cases(cases, one_in)]
    assert len(chosen) == max(len(cases) // one_in, 5)
    assert set().union(*chosen) == set().union(*cases)
