"""tf.data's debug mode runs a dataset's functions eagerly. It cannot be turned off, so it gets a process of its own."""

import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq

PROGRAM = """
import sys
import tensorflow as tf
import xloader as xl

tf.data.experimental.enable_debug_mode()
batches = xl.open(sys.argv[1]).batch(10)
for dataset in (batches.to_tf(), batches.repeat().to_tf().take(10), batches.options(prefetch=0).to_tf()):
    for epoch in range(2):
        print(*(len(text) for batch in dataset for text in batch["text"].numpy()))
"""


def test_each_epoch_is_whole(tmp_path):
    pq.write_table(pa.table({"text": ["x" * row for row in range(100)]}), path := tmp_path / "a.parquet")
    done = subprocess.run([sys.executable, "-c", PROGRAM, path], capture_output=True, text=True, timeout=300)
    assert done.stdout.splitlines() == [" ".join(map(str, range(100)))] * 6, done.stderr
