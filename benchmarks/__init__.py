"""lossreg beside its peers. Run ``python -m benchmarks``."""
