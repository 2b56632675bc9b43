"""Solvers for a penalty whose proximal operator is exact. See docs/proximal.md."""
