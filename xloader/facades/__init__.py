"""Hands the engine's batches to each framework. A framework is imported when its facade is first used."""
