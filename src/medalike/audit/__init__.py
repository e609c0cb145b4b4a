"""Checks an archive for duplicates, leaks across a split, doubtful labels and outliers."""
