"""Standard errors and tests for an unpenalised model."""
