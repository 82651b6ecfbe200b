"""NumPyro distributions and their normalizing constants."""
