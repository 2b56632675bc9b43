"""From an approximate answer to exact zeros and the multipliers that prove it."""
