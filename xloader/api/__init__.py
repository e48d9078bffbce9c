"""The public `Dataset`, `open` and `mix`. They check their arguments and fill in a `Recipe`, which the engine runs."""
