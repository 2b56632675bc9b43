"""What solving returns, and the proof that comes with it."""
