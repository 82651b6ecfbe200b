"""The scikit-learn estimators and the top-level functions."""
