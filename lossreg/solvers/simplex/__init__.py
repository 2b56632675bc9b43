"""The simplex method with long steps, for a loss with one kink on many rows."""
