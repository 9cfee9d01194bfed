"""The searches that only an L2 penalty allows."""
