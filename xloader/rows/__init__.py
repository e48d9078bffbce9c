"""Which rows a dataset has, numbered in stored order, and where each of them is stored. Start at `base.py`.

- `selection.py` has the rows that `slice` and `filter` leave.
- `pack.py` and `window.py` make new rows of those, through `regrouped.py`.
- `counting.py` reads what any of them must know beforehand, and `count_cache.py` keeps it.
"""
