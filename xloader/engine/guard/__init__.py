"""Keeps the calls of a map from spoiling each other's batches. Start at `map_guard`."""
