"""Run a worked problem. It exits with a non-zero status if one of its own claims is false."""

import argparse
from importlib import import_module
from pathlib import Path

from matplotlib.figure import Figure

# In teaching order. Each module's `run` draws on a figure, and returns its claims with their truth.
NAMES = [
    "diabetes",
    "geometry",
    "prostate",
    "credit",
    "collinear",
    "bias_variance",
    "outliers",
    "classifiers",
    "dantzig",
    "genes",
    "ames",
    "trend",
    "claims",
    "tariff",
    "survival",
    "effect",
    "tracking",
    "all_pairs",
]


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m problems", description=__doc__)
    parser.add_argument(
        "name", nargs="?", choices=NAMES, metavar="NAME", help="leave it out for a list"
    )
    parser.add_argument(
        "--out", type=Path, default="figures", help="the folder for NAME.png (default: %(default)s)"
    )
    options = parser.parse_args(arguments)
    if options.name is not None:
        return 0 if _run(options.name, options.out) else 1
    for name in NAMES:
        print(f"{name:<15}{(import_module(f'problems.{name}').__doc__ or '').splitlines()[0]}")
    return 0


def _run(name: str, folder: Path) -> bool:
    problem = import_module(f"problems.{name}")
    folder.mkdir(parents=True, exist_ok=True)
    print(problem.__doc__)
    figure = Figure(figsize=(12, 4), layout="constrained")
    claims = problem.run(figure)
    print()
    for claim, holds in claims.items():
        print(f"{'true ' if holds else 'FALSE'}  {claim}")
    file = folder / f"{name}.png"
    figure.savefig(file)
    print(f"\nThe figure is in {file}")
    return all(claims.values())


if __name__ == "__main__":
    raise SystemExit(main())
