"""Which rows a dataset has, numbered in stored order, and where each of them is stored. Start at `base.py`.

- `selection.py` has the rows that `slice` and `filter` leave.
- `subset.py` has the parts of `random_split`, and `balance.py` the epochs of `balance`.
- `pack.py` and `window.py` make new rows of those, through `regrouped.py`.
- `counting.py` reads what any of them must know beforehand, and `count_cache.py` keeps it.
- `row_codes.py` has what they must know of each row, and `mapped_cache.py` keeps that.
"""
