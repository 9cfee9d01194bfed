"""What happens without a penalty when there is no optimum."""
