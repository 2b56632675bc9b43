"""The depth-first search: open a node, propose its leading subsets, and visit its children."""

import numpy as np

from lossreg.arrays import Vector
from lossreg.solvers.kernels.blas import add_scaled, integer
from lossreg.solvers.kernels.compiler import entry, kernel
from lossreg.solvers.subsets.kernels.merits import by_dependence, by_inverse, by_ridge
from lossreg.solvers.subsets.kernels.nodes import descend, describe, height, item_at, rearrange
from lossreg.solvers.subsets.kernels.state import (
    ALONE,
    BASE,
    CURSOR,
    FIXED,
    FLOOR,
    FREE,
    GAIN,
    KEY,
    LEVEL,
    NODES,
    PROPOSED,
    ROWS,
    TAIL,
    UNOPENED,
    Proposals,
    Scratch,
    Stack,
    Task,
)

_FEWEST_TO_ORDER = 5  # With fewer free items, visiting the children is cheaper than bounding them.
_NEARLY = 1e-9


@entry
def search(task: Task, stack: Stack, scratch: Scratch, found: Proposals, work: float) -> float:
    """Until the stack is empty, or there are proposals, or the work is used. Returns the rest."""
    counters = stack.counters
    while counters[LEVEL] >= 0 and counters[PROPOSED] == 0:
        level = counters[LEVEL]
        sizes = stack.sizes[level]
        j = sizes[CURSOR]
        if j == UNOPENED:
            work -= 200 + _open(task, stack, level, scratch, found)
            counters[NODES] += 1
        elif work <= 0:
            break
        elif j < 0:
            counters[LEVEL] -= 1
        else:
            sizes[CURSOR] -= 1
            extra = _most_worth_adding(task, stack, level, j)
            work -= sizes[FREE] * (1 + 2 * sizes[ROWS] * (extra > 0))
            if extra == 1 and stack.starts[level, sizes[FREE]] == sizes[FREE]:
                _propose_one_more(task, stack, level, j, scratch, found)
            elif extra > 0:
                descend(task, stack, level, j, scratch)
    return work


@entry
def open_bounds(task: Task, stack: Stack, bounds: Vector) -> None:
    """Lower ``bounds``, by number of items, to those of the subsets that are yet to be seen."""
    for level in range(stack.counters[LEVEL] + 1):
        sizes = stack.sizes[level]
        for j in range(sizes[CURSOR] + 1):
            for extra in range(1, min(_room(task, stack, level, j), sizes[FREE] - 1 - j) + 1):
                size = sizes[FIXED] + j + extra
                bounds[size] = min(bounds[size], _child_bound(task, stack, level, j, extra))


@kernel
def _room(task: Task, stack: Stack, level: int, j: int) -> int:
    """How many items may yet join the first ``j`` free ones; negative if those are too many."""
    room = float(len(task.to_beat) - 1 - stack.sizes[level, FIXED] - j)
    for kind in range(1, len(task.caps)):
        left = task.caps[kind] - stack.spent[level, j, kind]
        room = min(room, left / (task.least[kind] + 1e-300))
    return integer(np.floor(max(room, -1.0)))


@kernel
def _child_bound(task: Task, stack: Stack, level: int, j: int, extra: int) -> float:
    """For the subsets of child ``j`` that have ``extra`` of its free items."""
    merits = stack.merits[level]
    by_gains = stack.lows[level, BASE] + merits[GAIN, j] + merits[TAIL, j + 1 + extra]
    return max(by_gains, merits[ALONE, j]) + stack.spent[level, j, 0] + extra * task.least[0]


@kernel
def _most_worth_adding(task: Task, stack: Stack, level: int, j: int) -> int:
    size = stack.sizes[level, FIXED] + j
    for extra in range(min(_room(task, stack, level, j), stack.sizes[level, FREE] - 1 - j), 0, -1):
        if _child_bound(task, stack, level, j, extra) < task.to_beat[size + extra]:
            return extra
    return 0


@kernel
def _open(task: Task, stack: Stack, level: int, scratch: Scratch, found: Proposals) -> float:
    """Returns the work done."""
    sizes, merits = stack.sizes[level], stack.merits[level]
    describe(task, stack, level)
    count, room, work = sizes[FREE], _room(task, stack, level, integer(0)), 0.0
    for k in range(count + 1):
        merits[GAIN, k], merits[TAIL, k], merits[ALONE, k] = 0.0, 0.0, stack.lows[level, FLOOR]
    stack.lows[level, BASE] = stack.lows[level, FLOOR]
    if count >= _FEWEST_TO_ORDER and _worth_keeping(task, stack, level, room) > 0:
        ordered, work = True, float(sizes[ROWS]) ** 2 * (count + 30)
        if len(task.ridge):
            by_ridge(task, stack, level, scratch, room)
        elif sizes[ROWS] == stack.starts[level, count]:
            by_inverse(task, stack, level, scratch)
        elif not by_dependence(task, stack, level, scratch, room):
            ordered, work = False, 0.0
        if ordered:
            _sort(stack, level, scratch)
            rearrange(task, stack, level, _worth_keeping(task, stack, level, room), scratch)
    sizes[CURSOR] = min(_propose_leading(task, stack, level, found), sizes[FREE] - 2)
    sizes[CURSOR] = max(sizes[CURSOR], -1)
    return work


@kernel
def _sort(stack: Stack, level: int, scratch: Scratch) -> None:
    """Order the merits by falling key. A gain out of order is raised, at the base's expense."""
    merits, order, count = stack.merits[level], scratch.order, stack.sizes[level, FREE]
    for k in range(count):
        place, key, gain, alone = k, merits[KEY, k], merits[GAIN, k], merits[ALONE, k]
        while place > 0 and merits[KEY, place - 1] < key:
            order[place] = order[place - 1]
            for kind in (GAIN, ALONE, KEY):
                merits[kind, place] = merits[kind, place - 1]
            place -= 1
        order[place], merits[KEY, place] = k, key
        merits[GAIN, place], merits[ALONE, place] = gain, alone
    for k in range(count - 1, -1, -1):
        stack.lows[level, BASE] -= max(merits[GAIN, k + 1] - merits[GAIN, k], 0.0)
        merits[GAIN, k] = max(merits[GAIN, k], merits[GAIN, k + 1])
        merits[TAIL, k] = merits[TAIL, k + 1] + merits[GAIN, k]


@kernel
def _worth_keeping(task: Task, stack: Stack, level: int, room: int) -> int:
    """How many of the leading items can be in a subset that beats the best."""
    merits, count, kept = stack.merits[level], stack.sizes[level, FREE], 0
    for extra in range(1, min(room, count) + 1):
        allowed = task.to_beat[stack.sizes[level, FIXED] + extra] - stack.spent[level, 0, 0]
        allowed -= extra * task.least[0]
        best = stack.lows[level, BASE] + merits[TAIL, extra]
        if max(best, stack.lows[level, FLOOR]) < allowed:
            kept = max(kept, extra)
            while kept < count and best + (merits[GAIN, extra - 1] - merits[GAIN, kept]) < allowed:
                kept += 1
    return kept


@kernel
def _propose(
    task: Task, stack: Stack, level: int, j: int, last: int, value: float, found: Proposals
) -> None:
    """The fixed items, the first ``j`` free ones, and the one at ``last``."""
    item, fixed = item_at(task, stack, level, last), stack.sizes[level, FIXED]
    value += stack.spent[level, j, 0] + task.costs[item, 0]
    for kind in range(1, len(task.caps)):
        value += (
            np.inf if stack.spent[level, j, kind] + task.costs[item, kind] > task.caps[kind] else 0
        )
    if value < task.to_beat[fixed + j + 1]:
        row = found.items[stack.counters[PROPOSED]]
        for k in range(fixed + j):
            row[1 + k] = stack.fixed[k] if k < fixed else item_at(task, stack, level, k - fixed)
        row[0], row[1 + fixed + j] = fixed + j + 1, item
        found.values[stack.counters[PROPOSED]] = value
        stack.counters[PROPOSED] += 1


@kernel
def _propose_leading(task: Task, stack: Stack, level: int, found: Proposals) -> int:
    """Returns the last child that needs a visit. No good subset has an item that adds nothing."""
    sizes, last = stack.sizes[level], 0
    while last < sizes[FREE] and _room(task, stack, level, last) > 0:
        last += 1
        if task.is_exact and height(stack, level, last) == height(stack, level, last - 1):
            break
    value, row, target = stack.lows[level, FLOOR], sizes[ROWS], stack.starts[level, sizes[FREE]]
    for k in range(last, 0, -1):
        while row > height(stack, level, k):
            row -= 1
            value += stack.factor[level, row, target] ** 2
        _propose(task, stack, level, k - 1, k - 1, value, found)
    return last - 1


@kernel
def _propose_one_more(
    task: Task, stack: Stack, level: int, j: int, scratch: Scratch, found: Proposals
) -> None:
    """Each later column as the only addition to the first ``j``, with no update of the factor."""
    factor, sizes, first = stack.factor[level], stack.sizes[level], height(stack, level, j)
    count, total = sizes[FREE], 0.0
    products, squares = scratch.vectors[0, j + 1 : count], scratch.vectors[1, j + 1 : count]
    for c in range(len(products)):
        products[c] = squares[c] = 0.0
    for i in range(first, sizes[ROWS]):
        row = factor[i, j + 1 : count]
        total += factor[i, count] ** 2
        add_scaled(products, factor[i, count], row)
        for c in range(len(row)):
            squares[c] += row[c] * row[c]
    allowed = task.to_beat[sizes[FIXED] + j + 1] - stack.lows[level, FLOOR]
    for c in range(len(products)):
        independent = squares[c] > task.noise[stack.columns[level, j + 1 + c]]
        coef = products[c] / squares[c] if independent else 0.0
        if (1 - _NEARLY) * total - coef * products[c] < allowed:
            value = stack.lows[level, FLOOR]
            for i in range(first, sizes[ROWS]):
                value += (factor[i, count] - coef * factor[i, j + 1 + c]) ** 2
            _propose(task, stack, level, j, j + 1 + c, value, found)
