"""The negative binomial's profile likelihood: its loss at the theta that is likeliest for f.

Its gradient is that of the convex loss at that theta. So any solver whose KKT error proves a point
of a grid finds the coefficients and theta together.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import final

import numpy as np

from lossreg.arrays import Vector
from lossreg.errors import UnprovenError
from lossreg.model.bound_loss import RowSum
from lossreg.model.coupled import Dispersion
from lossreg.model.problem import Problem


@final
@dataclass(frozen=True, eq=False)
class ProfileLikelihood(RowSum):
    """The theta of its ``term`` is only where the search starts."""

    unit: float = field(kw_only=True)  # The user's counts and theta are so many times ours.

    @classmethod
    def of(cls, problem: Problem) -> "ProfileLikelihood":
        data, loss = problem.data, problem.loss
        assert isinstance(loss, RowSum)
        unit = problem.user_loss.normalized(data.y, data.weight, problem.scaling).factor
        return cls(loss.term, loss.y, loss.weight, loss.offset, unit=unit)

    @cached_property
    def dispersion(self) -> Dispersion:
        assert self.term.theta is not None
        unit, offset = self.unit, self._plus_offset(np.log(self.unit))
        return Dispersion(unit * self.y, self.weight / unit, offset, unit * self.term.theta)

    def likeliest(self, f: Vector) -> float:
        """The user's theta."""
        return float(self.dispersion.best(f[None])[0])

    def value(self, f: Vector) -> float:
        term = self.term.with_theta(self.likeliest(f) / self.unit, is_estimated=False)
        return RowSum.value(replace(self, term=term), f)

    def gradient(self, f: Vector) -> Vector:
        return self.derivatives(f)[0]

    def derivatives(self, f: Vector) -> tuple[Vector, Vector]:
        """The curvatures take theta as fixed."""
        return self.dispersion.derivatives(f)

    def conjugate(self, u: Vector, near: Vector) -> float:
        """It is not convex, so a duality gap needs a fixed theta."""
        raise UnprovenError
