"""File formats: rows from bytes and back. `base.py` says what a format provides, and `registry.py` lists them."""
