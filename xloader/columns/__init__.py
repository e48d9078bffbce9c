"""Arrow columns and the NumPy values that they become. Start at `values.py`, which says what a batch holds.

`converters.py` is the type table, from each Arrow type to its array. `batches.py` splits and joins NumPy batches.
`user_values.py` reads a user's lists and tensors, and `forms.py` keeps their form the same from batch to batch.
The rest works on Arrow arrays: `nested.py`, `nulls.py`, `strings.py`, `plain_types.py` and `type_names.py`.
`buffers.py` allocates the memory that frameworks adopt without a copy.
"""
