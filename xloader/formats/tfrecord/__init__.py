"""TFRecord files: plain, gzip or zlib, of `Example`, `SequenceExample` or any other payload.

`opening` gets the files' `index` and infers a schema. A read goes from `reader` to `range_reader`, which seeks and
opens a `stream`, and then through `chunks` to the `parser`. The byte-level work is in `_native/records`.
"""

from dataclasses import replace
from functools import partial

from xloader.formats.base import Format
from xloader.formats.tfrecord.compression import sniff
from xloader.formats.tfrecord.index.store import write_index
from xloader.formats.tfrecord.opening import open_tfrecords
from xloader.formats.tfrecord.writer import TFRecordWriter

__all__ = ["RECORDS", "TFRECORD"]

TFRECORD = Format(
    name="tfrecord",
    title="TFRecord",
    extensions=("tfrecord", "tfrecords", "tfrec", "tfr"),
    recognises=lambda head: sniff(head) is not None,
    open=open_tfrecords,
    writer=TFRecordWriter,
    is_example_stream=True,
    write_index=write_index,
)

# The same files, with each payload whole in a column `record`.
RECORDS = replace(
    TFRECORD,
    name="records",
    title="TFRecord (unparsed)",
    open=partial(open_tfrecords, parse=False),
    writer=None,
    view_of=TFRECORD,
    write_index=partial(write_index, parse=False),
)
