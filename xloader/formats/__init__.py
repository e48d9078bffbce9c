"""File formats: each gives a `FormatReader`, which has a schema, row counts, and rows as Arrow."""
