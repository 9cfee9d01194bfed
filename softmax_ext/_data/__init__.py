"""Training data as sums over rows, wherever and however those are stored."""
