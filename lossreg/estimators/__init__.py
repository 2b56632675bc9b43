"""scikit-learn estimators. They are imported on first use, since scikit-learn is slow to load."""
