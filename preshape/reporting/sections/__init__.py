"""Functions that add one result's text, figures, tables and files to a `Report`."""
