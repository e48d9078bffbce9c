"""What a JAX program needs beside `Dataset.to_jax`."""

from xloader.facades.jax import data_rank

__all__ = ["data_rank"]
