"""Proximal Newton and coordinate descent, for losses without kinks."""
