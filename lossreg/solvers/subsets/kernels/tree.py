"""The depth-first search: open a node, propose its leading subsets, and visit its children."""

import numpy as np

from lossreg.arrays import Vector
from lossreg.solvers.kernels.blas import add_scaled, integer
from lossreg.solvers.kernels.compiler import entry, kernel
from lossreg.solvers.subsets.kernels.bounds import by_dependence, by_inverse, by_ridge
from lossreg.solvers.subsets.kernels.nodes import descend, describe, feature_at, height, rearrange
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

# With fewer free features, visiting the children is cheaper than bounding them.
_FEWEST_TO_ORDER = 5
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
    """Lower ``bounds``, by number of features, to those of the subsets that are yet to be seen."""
    for level in range(stack.counters[LEVEL] + 1):
        sizes = stack.sizes[level]
        for j in range(sizes[CURSOR] + 1):
            for extra in range(1, min(_room(task, stack, level, j), sizes[FREE] - 1 - j) + 1):
                size = sizes[FIXED] + j + extra
                bounds[size] = min(bounds[size], _child_bound(task, stack, level, j, extra))


@kernel
def _room(task: Task, stack: Stack, level: int, j: int) -> int:
    """How many features may yet join the first ``j`` free ones; negative if those are too many."""
    room = float(len(task.cutoffs) - 1 - stack.sizes[level, FIXED] - j)
    for kind in range(1, len(task.caps)):
        left = task.caps[kind] - stack.spent[level, j, kind]
        room = min(room, left / (task.least[kind] + 1e-300))
    return integer(np.floor(max(room, -1.0)))


@kernel
def _child_bound(task: Task, stack: Stack, level: int, j: int, extra: int) -> float:
    """A lower bound for the subsets of child ``j`` that have ``extra`` of its free features."""
    scores = stack.scores[level]
    by_gains = stack.lows[level, BASE] + scores[GAIN, j] + scores[TAIL, j + 1 + extra]
    return max(by_gains, scores[ALONE, j]) + stack.spent[level, j, 0] + extra * task.least[0]


@kernel
def _most_worth_adding(task: Task, stack: Stack, level: int, j: int) -> int:
    size = stack.sizes[level, FIXED] + j
    for extra in range(min(_room(task, stack, level, j), stack.sizes[level, FREE] - 1 - j), 0, -1):
        if _child_bound(task, stack, level, j, extra) < task.cutoffs[size + extra]:
            return extra
    return 0


@kernel
def _open(task: Task, stack: Stack, level: int, scratch: Scratch, found: Proposals) -> float:
    """Bound and order the features of a new node. Returns the work done."""
    sizes, scores = stack.sizes[level], stack.scores[level]
    describe(task, stack, level)
    count, room, work = sizes[FREE], _room(task, stack, level, integer(0)), 0.0
    for k in range(count + 1):
        scores[GAIN, k], scores[TAIL, k], scores[ALONE, k] = 0.0, 0.0, stack.lows[level, FLOOR]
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
    """Order the features by falling key. A gain out of order is raised, and the base lowered to
    match.
    """
    scores, order, count = stack.scores[level], scratch.order, stack.sizes[level, FREE]
    for k in range(count):
        place, key, gain, alone = k, scores[KEY, k], scores[GAIN, k], scores[ALONE, k]
        while place > 0 and scores[KEY, place - 1] < key:
            order[place] = order[place - 1]
            for kind in (GAIN, ALONE, KEY):
                scores[kind, place] = scores[kind, place - 1]
            place -= 1
        order[place], scores[KEY, place] = k, key
        scores[GAIN, place], scores[ALONE, place] = gain, alone
    for k in range(count - 1, -1, -1):
        stack.lows[level, BASE] -= max(scores[GAIN, k + 1] - scores[GAIN, k], 0.0)
        scores[GAIN, k] = max(scores[GAIN, k], scores[GAIN, k + 1])
        scores[TAIL, k] = scores[TAIL, k + 1] + scores[GAIN, k]


@kernel
def _worth_keeping(task: Task, stack: Stack, level: int, room: int) -> int:
    """How many of the leading features can be in a subset that beats the incumbent."""
    scores, count, kept = stack.scores[level], stack.sizes[level, FREE], 0
    for extra in range(1, min(room, count) + 1):
        allowed = task.cutoffs[stack.sizes[level, FIXED] + extra] - stack.spent[level, 0, 0]
        allowed -= extra * task.least[0]
        best = stack.lows[level, BASE] + scores[TAIL, extra]
        if max(best, stack.lows[level, FLOOR]) < allowed:
            kept = max(kept, extra)
            while kept < count and best + (scores[GAIN, extra - 1] - scores[GAIN, kept]) < allowed:
                kept += 1
    return kept


@kernel
def _propose(
    task: Task, stack: Stack, level: int, j: int, last: int, value: float, found: Proposals
) -> None:
    """Propose the fixed features, the first ``j`` free ones, and the one at ``last``."""
    feature, fixed = feature_at(task, stack, level, last), stack.sizes[level, FIXED]
    value += stack.spent[level, j, 0] + task.cost_table[feature, 0]
    for kind in range(1, len(task.caps)):
        value += (
            np.inf
            if stack.spent[level, j, kind] + task.cost_table[feature, kind] > task.caps[kind]
            else 0
        )
    if value < task.cutoffs[fixed + j + 1]:
        row = found.features[stack.counters[PROPOSED]]
        for k in range(fixed + j):
            row[1 + k] = stack.fixed[k] if k < fixed else feature_at(task, stack, level, k - fixed)
        row[0], row[1 + fixed + j] = fixed + j + 1, feature
        found.values[stack.counters[PROPOSED]] = value
        stack.counters[PROPOSED] += 1


@kernel
def _propose_leading(task: Task, stack: Stack, level: int, found: Proposals) -> int:
    """Propose the leading subsets. Returns the last child that needs a visit."""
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
    """Propose each later column as the only addition to the first ``j``, without updating the
    factor.
    """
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
    allowed = task.cutoffs[sizes[FIXED] + j + 1] - stack.lows[level, FLOOR]
    for c in range(len(products)):
        independent = squares[c] > task.noise[stack.columns[level, j + 1 + c]]
        coef = products[c] / squares[c] if independent else 0.0
        if (1 - _NEARLY) * total - coef * products[c] < allowed:
            value = stack.lows[level, FLOOR]
            for i in range(first, sizes[ROWS]):
                value += (factor[i, count] - coef * factor[i, j + 1 + c]) ** 2
            _propose(task, stack, level, j, j + 1 + c, value, found)
