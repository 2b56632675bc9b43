"""Worked problems on real data. Run ``python -m problems`` to list them."""
