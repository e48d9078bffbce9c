"""Runs a `Recipe`. `pipeline.py` lists the stages of a batch, and `loader.py` is the loop around them."""
