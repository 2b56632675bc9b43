"""Cross-validation: folds, held-out errors, and the search for their minimum."""
