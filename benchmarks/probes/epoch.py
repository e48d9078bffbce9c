"""One rank's shuffled epoch and nothing else, for a tracer or a server to count its reads."""

from typing import Any

import xloader as xl


def read(paths: list[str], shuffle: dict[str, Any], shard: tuple[int, int] | None) -> int:
    """The rows that were delivered. With no `shard`, it only opens."""
    dataset = xl.open(paths)
    if shard is None:
        return 0
    return sum(len(batch["label"]) for batch in dataset.shuffle(seed=0, **shuffle).shard(*shard).batch(256))
