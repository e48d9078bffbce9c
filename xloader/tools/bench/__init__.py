"""`xloader bench`: xloader beside the native way of reading the same files, into each framework.

`command.py` plans a `job.py` for each of the `contenders`. `rounds.py` runs them in turn, each time in a fresh
`process.py` that does the `timing.py`. The project's own benchmarks use the same rounds, processes and native readers.
"""
