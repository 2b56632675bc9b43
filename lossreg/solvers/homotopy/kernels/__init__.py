"""The compiled event loop and its linear algebra.

Kernels take arrays, numbers and named tuples only, so that Numba can cache them on disk. They
allocate nothing. Numba notices an edit to a cached function's own file, but not to the files that
it calls into: after editing a kernel, delete this folder's ``__pycache__``.
"""
