"""Checks arrays as users hold them, and describes them to the kernels."""
