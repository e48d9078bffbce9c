"""Which rows a dataset has, numbered in stored order, and where each of them is stored."""
