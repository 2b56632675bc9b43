"""Run a worked problem. It exits with a non-zero status if its own check fails."""

import argparse

from problems import diabetes

PROBLEMS = {"diabetes": diabetes}


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m problems", description=__doc__)
    parser.add_argument("name", nargs="?", choices=PROBLEMS, help="leave it out for a list")
    name = parser.parse_args(arguments).name
    if name is not None:
        return 0 if PROBLEMS[name].run() else 1
    for name, problem in PROBLEMS.items():
        print(f"{name:<12}{(problem.__doc__ or '').splitlines()[0]}")
    return 0


if __name__ == "__main__":
    raise SystemExit(main())
