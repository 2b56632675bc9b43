"""Exact paths: one event loop for every piecewise-linear path. See docs/homotopy.md."""
