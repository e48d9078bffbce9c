"""From what the user passes as `paths` to a list of files. Start at `resolver.py`.

`globs.py` expands patterns and `file_sets.py` expands `name@N`. The latter refuses a set with a file missing, and
`duplicates.py` a file that is there twice.
"""
