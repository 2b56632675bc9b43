"""The exact minimum along a line of a sum of Moreau envelopes of piecewise quadratic functions.

The slope along the line is piecewise linear. Its own slope changes wherever an element enters or
leaves the zone of a kink, so sorting those places gives its root.
"""

import numpy as np

from lossreg.arrays import Vector
from lossreg.model.pieces import Pieces


class Corners:
    """Where the envelope's curvature changes as ``z + step * u`` rises, and by how much."""

    def __init__(self, pieces: Pieces, step: Vector) -> None:
        curvatures = [each / (1 + each * step) for each in pieces.curvatures]
        places, changes = [], []
        for k, (left, right) in enumerate(pieces.jumps):
            places += [pieces.breaks[k] + step * left, pieces.breaks[k] + step * right]
            changes += [1 / step - curvatures[k], curvatures[k + 1] - 1 / step]
        self.places, self.changes = (
            np.reshape(each, (-1, len(step))) for each in (places, changes)
        )

    def along(self, x: Vector, move: Vector, longest: float) -> tuple[Vector, Vector]:
        """The lengths at which corners are met, and the changes in the second derivative there."""
        with np.errstate(divide="ignore", invalid="ignore"):
            lengths = (self.places - x) / move
        corner, element = np.nonzero((lengths > 0) & (lengths < longest))
        speeds = move[element]
        return lengths[corner, element], self.changes[corner, element] * speeds * np.abs(speeds)


def first_root(rate: float, bend: float, met: list[tuple[Vector, Vector]], longest: float) -> float:
    """``rate`` is negative, and ``bend`` is its derivative at zero. Without a root, ``longest``."""
    lengths, changes = map(np.concatenate, zip(*met, strict=True))
    order = np.argsort(lengths)
    ends = np.concatenate([[0.0], lengths[order], [longest]])
    bends = np.maximum(np.cumsum(np.append(bend, changes[order])), 0.0)
    rates = rate + np.cumsum(bends * np.diff(ends))
    k = int(np.argmax(rates >= 0))
    return float(ends[k + 1] - rates[k] / bends[k]) if rates[k] >= 0 else longest
