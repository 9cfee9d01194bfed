"""The estimators, with scikit-learn's conventions, labels and saved files."""
