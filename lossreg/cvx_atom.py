"""The one CVXPY atom of our own. Importing this loads CVXPY."""

from cvxpy.atoms.affine.wraps import Wrap


class Opaque(Wrap):
    """The identity, at which CVXPY's inference of bounds stops."""

    def _supports_diffengine(self) -> bool:
        """From CVXPY 1.10, the default canonicalizer fails on atoms that it does not know."""
        return False
