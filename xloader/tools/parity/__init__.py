"""`xloader parity`: whether two datasets, or one through both frameworks, give the same values in the same order."""
