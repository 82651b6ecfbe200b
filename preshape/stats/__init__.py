"""Formulas, linear models and permutation tests, in NumPy."""
