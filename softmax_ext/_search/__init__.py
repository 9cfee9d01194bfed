"""Choosing C: the folds, the fits along a path, and which values to try."""
