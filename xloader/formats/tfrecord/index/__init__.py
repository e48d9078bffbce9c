"""The index: what a TFRecord file does not state, which is its row count, its features and where records start.

`scan` makes a `file_index`, with `seek_points` for a compressed file. `store` keeps those in the cache or beside the
data, in the form of `serialization`. A reader holds a `dataset_index`, which finds or makes them as reads need them.
"""
