"""Making a node's factor from its parent's, and putting its features in another order."""

from lossreg.solvers.kernels.compiler import kernel
from lossreg.solvers.subsets.kernels.echelon import triangularize
from lossreg.solvers.subsets.kernels.state import (
    CURSOR,
    FIXED,
    FLOOR,
    FREE,
    LEVEL,
    ROWS,
    UNOPENED,
    Scratch,
    Stack,
    Task,
)


@kernel
def feature_at(task: Task, stack: Stack, level: int, k: int) -> int:
    return task.feature[stack.columns[level, stack.starts[level, k]]]


@kernel
def height(stack: Stack, level: int, j: int) -> int:
    """The rank of the first ``j`` free features."""
    return stack.heights[level, stack.starts[level, j] - 1] if j > 0 else 0


@kernel
def describe(task: Task, stack: Stack, level: int) -> None:
    """Add up the costs along the free features."""
    spent = stack.spent[level]
    for k in range(stack.sizes[level, FREE]):
        feature = feature_at(task, stack, level, k)
        for kind in range(len(task.caps)):
            spent[k + 1, kind] = spent[k, kind] + task.cost_table[feature, kind]


@kernel
def _restore(task: Task, stack: Stack, level: int, scratch: Scratch) -> None:
    sizes = stack.sizes[level]
    columns = stack.columns[level, : stack.starts[level, sizes[FREE]]]
    stack.lows[level, FLOOR] += triangularize(
        stack.factor[level],
        sizes[ROWS],
        columns,
        stack.heights[level],
        task.noise,
        scratch.vectors[0],
    )
    sizes[ROWS] = height(stack, level, sizes[FREE])


@kernel
def descend(task: Task, stack: Stack, level: int, j: int, scratch: Scratch) -> None:
    """Put child ``j`` on the stack. Child 0 is the last, so it takes its parent's place."""
    child, sizes = level + (j > 0), stack.sizes[level]
    fixed, count, rows = sizes[FIXED], sizes[FREE], sizes[ROWS]
    first, end = stack.starts[level, j + 1], stack.starts[level, count]
    top = height(stack, level, j)
    for k in range(j):
        stack.fixed[fixed + k] = feature_at(task, stack, level, k)
    for i in range(rows - top):
        source, target = stack.factor[level, top + i, first : end + 1], stack.factor[child, i]
        for c in range(len(source)):
            target[c] = source[c]
    for c in range(end - first):
        stack.columns[child, c] = stack.columns[level, first + c]
        stack.heights[child, c] = stack.heights[level, first + c] - top
    for k in range(count - j):
        stack.starts[child, k] = stack.starts[level, j + 1 + k] - first
    for kind in range(len(task.caps)):
        stack.spent[child, 0, kind] = stack.spent[level, j, kind]
    stack.lows[child, FLOOR], sizes = stack.lows[level, FLOOR], stack.sizes[child]
    sizes[FIXED], sizes[FREE], sizes[ROWS] = fixed + j, count - j - 1, rows - top
    sizes[CURSOR], stack.counters[LEVEL] = UNOPENED, child
    _restore(task, stack, child, scratch)


@kernel
def rearrange(task: Task, stack: Stack, level: int, count: int, scratch: Scratch) -> None:
    """Keep the first ``count`` features of ``scratch.order``, in that order."""
    sizes, starts, moved, spare = (
        stack.sizes[level],
        stack.starts[level],
        scratch.moved,
        scratch.vectors[0],
    )
    width = 0
    for k in range(count):
        first, end = starts[scratch.order[k]], starts[scratch.order[k] + 1]
        for c in range(first, end):
            moved[width + c - first] = c
        scratch.order[k], width = width, width + end - first
    moved[width], scratch.order[count] = starts[sizes[FREE]], width
    for k in range(count + 1):
        starts[k] = scratch.order[k]
    for i in range(sizes[ROWS]):
        row = stack.factor[level, i]
        for c in range(width + 1):
            spare[c] = row[moved[c]]
        for c in range(width + 1):
            row[c] = spare[c]
    for table in (stack.columns[level], stack.heights[level]):
        for c in range(width):
            scratch.order[c] = table[moved[c]]
        for c in range(width):
            table[c] = scratch.order[c]
    sizes[FREE] = count
    _restore(task, stack, level, scratch)
    describe(task, stack, level)
