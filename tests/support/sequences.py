"""Checks the guarantees of any dataset whose rows differ from each other."""

import itertools

import numpy as np
import pyarrow.parquet as pq
from support.numbered import on_ranks


def rows_of(batch):
    """Each real row of a NumPy batch, as a tuple with a tuple for each column."""
    columns = [map(tuple, value.tolist()) for name, value in batch.items() if name != "_valid"]
    return list(itertools.compress(zip(*columns, strict=True), batch.get("_valid", itertools.repeat(True))))


def all_rows(dataset):
    return [row for batch in dataset.batch(7) for row in rows_of(batch)]


def global_steps(shards, count=None, read=rows_of):
    by_rank = [list(map(read, itertools.islice(shard.to_numpy(), count))) for shard in shards]
    return [[row for own in step for row in own] for step in zip(*by_rank, strict=True)]


def check_epoch_and_resume(dataset, expected, before, after, taken, read=rows_of):
    """`before` and `after` are ranks and a batch size. The run changes over after a share `taken` of its steps."""
    shards = on_ranks(dataset, *before)
    unbroken = global_steps(shards, read=read)
    assert dataset.num_rows == len(expected)
    assert {len(shard) for shard in shards} == {len(unbroken)}
    assert sorted(itertools.chain(*unbroken)) == sorted(expected)
    done = int(taken * (len(unbroken) - 1))
    if unbroken:
        rest = global_steps(on_ranks(dataset, *after, state=shards[0].state_after(done)), read=read)
        assert sorted(itertools.chain(*unbroken[:done], *rest)) == sorted(expected)
        if np.prod(before) == np.prod(after):
            assert list(map(sorted, rest)) == list(map(sorted, unbroken[done:]))


def damage_group(path, group, column=0):
    """Flips a byte in a row group of a file that has page checksums."""
    chunk = pq.read_metadata(path).row_group(group).column(column)
    stored = bytearray(path.read_bytes())
    stored[(chunk.dictionary_page_offset or chunk.data_page_offset) + chunk.total_compressed_size - 1] ^= 0xFF
    path.write_bytes(stored)
