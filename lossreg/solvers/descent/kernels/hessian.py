"""The Hessian of the quadratic model, and its products."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lossreg.arrays import Indices, Table, Vector
from lossreg.solvers.kernels.compiler import entry, inlined, kernel, vectorized
from lossreg.solvers.kernels.lines import (
    Lines,
    add_coupled_line,
    add_line,
    add_lines,
    add_weighted_line,
    dot_coupled_line,
    dot_line,
    weighted_square,
)

FLOOR = 1e-13  # The least curvature of a coefficient, relative to its column's uncentred one.
TINY = 1e-200  # The curvature of a column of zeros.


class Hessian(NamedTuple):
    """``X'WX - outer(means, means)``. The second term lets the intercept follow every move.

    Entry ``j`` has line ``places[j]``. The lines are columns of X, and the image of a move is then
    ``W X move``. Or they are those of ``X'WX`` itself, ``weights`` is empty, and the image is
    ``X'WX move``. The last entry of an image is ``means @ move``.

    With several outputs, the fitted values of entry ``j`` begin at ``starts[j]``. Within a row of
    X, W is then minus the product of two outputs' ``roots`` off its diagonal, if there are any.
    The image then has a further part, the sum of ``roots * X move`` over the outputs. ``push``
    adds to that in place of all the other outputs, and ``settle`` hands it on to them.
    """

    lines: Lines
    places: Indices
    weights: Vector
    means: Vector
    diagonal: Vector
    starts: Indices  # Empty for one output, or if the lines are those of the matrix.
    roots: Table


@inlined
def product(hessian: Hessian, j: int, image: Vector) -> float:
    """Entry ``j`` of the Hessian times the move that has this image."""
    k = hessian.places[j]
    if len(hessian.starts):
        return dot_line(hessian.lines, k, image[hessian.starts[j] :])
    plain = dot_line(hessian.lines, k, image) if len(hessian.weights) else image[k]
    return plain - hessian.means[j] * image[-1]


@kernel
def find_products(hessian: Hessian, entries: Indices, image: Vector, found: Vector) -> None:
    """Set these entries of ``found`` to their ``product``."""
    for j in entries:
        found[j] = product(hessian, j, image)


@inlined
def push(hessian: Hessian, j: int, change: float, image: Vector) -> None:
    """Add the image of a change in entry ``j``."""
    if len(hessian.starts):
        _push_outputs(hessian, j, change, image)
    elif len(hessian.weights):
        add_weighted_line(hessian.lines, hessian.places[j], change, hessian.weights, image)
    else:
        add_line(hessian.lines, hessian.places[j], change, image)
    image[-1] += change * hessian.means[j]


@kernel
def _push_outputs(hessian: Hessian, j: int, change: float, image: Vector) -> None:
    lines, k, start, roots = hessian.lines, hessian.places[j], hessian.starts[j], hessian.roots
    add_weighted_line(lines, k, change, hessian.weights[start:], image[start:])
    if len(roots):
        own = roots[start // roots.shape[1]]
        add_coupled_line(lines, k, change, own, image[start:], image[len(hessian.weights) :])


@inlined
def unsettled_product(hessian: Hessian, j: int, image: Vector) -> float:
    """As ``product``, between ``push`` and ``settle``."""
    if not len(hessian.roots):
        return product(hessian, j, image)
    start, shared = hessian.starts[j], image[len(hessian.weights) :]
    own = hessian.roots[start // hessian.roots.shape[1]]
    return dot_coupled_line(hessian.lines, hessian.places[j], own, image[start:], shared)


@vectorized
def settle(hessian: Hessian, image: Vector) -> None:
    roots, shared = hessian.roots, image[len(hessian.weights) :]
    for k in range(len(roots)):
        own, part = roots[k], image[k * roots.shape[1] :]
        for i in range(len(own)):
            part[i] -= own[i] * shared[i]
    for i in range(roots.shape[1]):
        shared[i] = 0.0


@vectorized
def _find_image_of_outputs(hessian: Hessian, entries: Indices, move: Vector, image: Vector) -> None:
    weights, roots, shared = hessian.weights, hessian.roots, image[len(hessian.weights) :]
    for i in range(len(image)):
        image[i] = 0.0
    for j in entries:
        if move[j] != 0:
            add_line(hessian.lines, hessian.places[j], move[j], image[hessian.starts[j] :])
    for k in range(len(roots)):
        own, part, diagonal = roots[k], image[k * roots.shape[1] :], weights[k * roots.shape[1] :]
        for i in range(len(own)):
            shared[i] += own[i] * part[i]
            part[i] *= diagonal[i] + own[i] * own[i]
    for i in range(len(weights) * (len(roots) == 0)):
        image[i] *= weights[i]
    settle(hessian, image)


@kernel
def find_image(
    hessian: Hessian, entries: Indices, move: Vector, image: Vector, listed: Indices, room: Vector
) -> None:
    """The image of a move of these entries. The last two arguments are overwritten."""
    if len(hessian.starts):
        return _find_image_of_outputs(hessian, entries, move, image)
    count, shift = 0, 0.0
    for j in entries:
        listed[count], room[hessian.places[j]] = hessian.places[j], move[j]
        count, shift = count + (move[j] != 0), shift + hessian.means[j] * move[j]
    plain, weights = image[:-1], hessian.weights
    for i in range(len(plain)):
        plain[i] = 0.0
    add_lines(hessian.lines, listed[:count], room, 1.0, plain)
    for i in range(len(weights)):
        plain[i] *= weights[i]
    image[-1] = shift


@entry
def moments(
    columns: Lines,
    places: Indices,
    entries: Indices,
    weights: Vector,
    root_mass: float,
    found: Table,
) -> None:
    """Fill in ``means`` and ``diagonal``, which are the rows of ``found``.

    The rows of ``places`` hold each entry's line, and where its fitted values begin.
    """
    for j in entries:
        mean = dot_line(columns, places[0, j], weights[places[1, j] :]) / root_mass
        square = weighted_square(columns, places[0, j], weights[places[1, j] :])
        found[0, j], found[1, j] = mean, max(square - mean**2, FLOOR * square + TINY)


@entry
def weighted_rows(
    columns: Table, entries: Indices, start: int, weights: Vector, out: Table
) -> None:
    """Copy the rows from ``start`` of dense columns, times the roots of their weights.

    The last row of ``out`` is overwritten with those roots.
    """
    roots = out[-1]
    for i in range(len(roots)):
        roots[i] = np.sqrt(weights[start + i])
    for k in range(len(entries)):
        source, target = columns[entries[k], start:], out[k]
        for i in range(len(roots)):
            target[i] = roots[i] * source[i]


@entry
def running_deviations(
    columns: Table,
    entries: Indices,
    ranks: Indices,
    factors: Table,
    x: Vector,
    out: NDArray[np.float32],
) -> None:
    """Apply ``WithinRiskSets.recurrence`` to dense columns. ``x`` is overwritten."""
    risks, own, earlier = factors[0], factors[1], factors[2]
    for k in range(len(entries)):
        source, target, total = columns[entries[k]], out[k], 0.0
        for i in range(len(ranks)):
            x[np.uintp(ranks[i])] = source[i]
        for i in range(len(target)):
            target[i] = own[i] * x[i] - earlier[i] * total
            total += risks[i] * x[i]
