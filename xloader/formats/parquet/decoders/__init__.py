"""The three column readers, which turn pages into Arrow arrays. `row_group.py` chooses among them."""
