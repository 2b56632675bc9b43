"""Losses, penalties, constraints and their algebra. Terms hold no data."""
