"""What the compiled solvers share.

Kernels take arrays, numbers and named tuples only, so that Numba can cache them on disk. They
allocate nothing.
"""
