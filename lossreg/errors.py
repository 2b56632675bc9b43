"""What lossreg raises and warns of, beyond ``ValueError`` and ``TypeError``."""

import os
import traceback
import warnings


class InfeasibleError(ValueError):
    """No coefficients satisfy the constraints."""


class NoMinimizerError(ValueError):
    """The objective keeps falling as the coefficients grow."""


class BackendError(RuntimeError):
    """A CVXPY backend took the problem and gave no usable answer."""


class AccuracyWarning(UserWarning):
    """An answer falls short of what was asked for."""


def warn(message: str) -> None:
    """Issue an ``AccuracyWarning`` that points at the user's line."""
    package = os.path.dirname(__file__) + os.sep
    inside = [
        frame.f_code.co_filename.startswith(package) for frame, _ in traceback.walk_stack(None)
    ]
    warnings.warn(message, AccuracyWarning, stacklevel=2 + [*inside, False].index(False))
