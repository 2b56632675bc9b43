"""Time lossreg and each peer on the same grid, and check every answer."""

import argparse
import os
from functools import partial

from threadpoolctl import threadpool_limits

from benchmarks.race import ACCURACY, Race
from benchmarks.rows import ROWS
from benchmarks.shares import shares
from benchmarks.workloads import WORKLOADS


def run(name: str, options: argparse.Namespace) -> bool:
    """Print one row. Returns whether lossreg's own answer was accurate."""
    row, scale = ROWS[name], (options.scale * options.taller, options.scale * options.wider)
    race = Race(row, *WORKLOADS[row.workload].draw(options.seed, *scale))
    print(f"{name}: {row.objective!r} on {row.workload} ({race.X.shape[0]} x {race.X.shape[1]})")
    invited = (
        [] if options.alone else [each for each in row.peers if each.name not in options.without]
    )
    present = [each for each in invited if each.is_installed()]
    own, *others = race.run([row.own, *row.by_default, *present])
    defaults, others = others[: len(row.by_default)], others[len(row.by_default) :]
    print(f"  {own}\n    peak memory {race.memory(own.tol)}")
    if options.profile:
        print(f"    time in {shares(partial(row.own.solve, race.X, race.y, race.grid, own.tol))}")
    for result in [*defaults, *others]:
        print(f"  {result}")
    for absent in [each for each in invited if each not in present]:
        print(f"  {absent.name:<18} skipped: not installed")
    if others:
        fastest = min(each.seconds for each in others)
        print(f"  {fastest / own.seconds:.1f} times as fast as the fastest peer that ran")
        for result in defaults:
            print(f"  {fastest / result.seconds:.1f} times as fast at the default tol")
    return own.error <= ACCURACY


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"default: all of {', '.join(ROWS)}")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the rows and columns")
    parser.add_argument("--taller", type=float, default=1.0, help="multiplies the rows alone")
    parser.add_argument("--wider", type=float, default=1.0, help="multiplies the columns alone")
    parser.add_argument("--alone", action="store_true", help="leave out the peers")
    parser.add_argument("--without", nargs="+", default=[], metavar="PEER", help="leave out these")
    parser.add_argument("--profile", action="store_true", help="where the time goes; needs perf")
    options = parser.parse_args(arguments)
    for name in set(options.rows) - set(ROWS):
        parser.error(f"unknown row {name!r}; the rows are {', '.join(ROWS)}")
    os.environ["OPENBLAS_NUM_THREADS"] = str(options.threads)  # For R, and libraries loaded later.
    with threadpool_limits(options.threads):
        accurate = [run(name, options) for name in options.rows or ROWS]
    return int(not all(accurate))


if __name__ == "__main__":
    raise SystemExit(main())
