"""The HTML report, its sections and its formatting; independent of the command line."""
