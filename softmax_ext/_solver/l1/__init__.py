"""The L1 penalty, whose corner sets coefficients to 0."""
