"""A process that opens files and reads one rank's shuffled epoch, and nothing else, for others to count its reads."""

import json
import sys
from typing import Any

import xloader as xl


def read(paths: list[str], shuffle: dict[str, Any], shard: tuple[int, int] | None) -> int:
    """The rows that were delivered. With no `shard`, it only opens."""
    dataset = xl.open(paths)
    if shard is None:
        return 0
    return sum(len(batch["label"]) for batch in dataset.shuffle(seed=0, **shuffle).shard(*shard).batch(256))


if __name__ == "__main__":
    print(read(*json.loads(sys.argv[1])))
