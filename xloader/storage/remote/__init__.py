"""Reading over the network. Start at `store.py`, the base of every remote store.

A read goes from `read_ahead.py`, which plans its requests, to the threads of `downloads.py`, through the disk cache,
to the store's client. `error_kinds.py` says which errors are worth another try, and `retry.py` for how long.
`versions.py` notices a file that changes meanwhile. `http_store.py` is the store for HTTP.
"""
