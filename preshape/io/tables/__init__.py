"""Layout inference, number parsing and joins for tabular data."""
