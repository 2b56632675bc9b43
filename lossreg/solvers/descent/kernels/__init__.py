"""The compiled loops. They see a loss only as a quadratic, so a new loss needs none."""
