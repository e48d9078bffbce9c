from support.training import numbered, shuffled, train  # noqa: F401
