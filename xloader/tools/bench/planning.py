"""Works out from a dataset what each reader must be told to do the same work."""

import math
from collections.abc import Iterator
from importlib.util import find_spec

import pyarrow as pa

from xloader.columns.type_names import item_and_shape
from xloader.errors import UsageError
from xloader.formats.arrow_types import is_bytes, parts_of
from xloader.formats.base import HEAD_BYTES
from xloader.formats.tfrecord.compression import compression_of
from xloader.layouts.reader import LayoutReader
from xloader.runtime.ranks import default_threads
from xloader.storage.context import ReadContext
from xloader.tools.bench.job import Feature, Job
from xloader.tools.common.dataset import Opened

_BUFFER_ROWS = 10_000
_BUFFER_BYTES = 256 << 20


def settings_for(reader: str, framework: str) -> tuple[str, ...]:
    if reader == "pyarrow":
        return ("a thread for each core", "Arrow's threads", *["tensors without tf.data"] * (framework == "tensorflow"))
    return ("parallel readers", "one reader", "AUTOTUNE") if reader == "tf.data" else ("defaults",)


def reasons_to_leave_out(reader: str, opened: Opened) -> Iterator[str]:
    if reader == "tf.data" and not find_spec("tensorflow"):
        yield "TensorFlow is not installed, so there is no tf.data to compare with."
    # Without its options, as without `endpoint_override`, a URL can mean another store.
    addresses = [getattr(store, "address", None) for store in {file.store for file in opened.reader.files}]
    if any(address and (address.query or address.user) for address in addresses):
        yield f"{reader} is left out, since it is not given a URL's options or credentials. Time a local copy for that."


def plan_job(opened: Opened, paths: list[str], split: str | None, image: str | None, batch: int, seconds: float) -> Job:
    """Without its reader, framework and setting."""
    reader, names = opened.reader, opened.schema.names
    while isinstance(reader, LayoutReader):
        names = reader.stored_names(names)
        reader = reader.stored
    if not opened.rows or not names:
        raise UsageError("The files hold no rows of these columns, so there is nothing to time.")
    files = [file for file in reader.files if file.size]
    packing = "none" if reader.format == "parquet" else compression_of(files[0].read(ReadContext(), 0, HEAD_BYTES))
    record_bytes = max(opened.row_bytes, opened.stored_bytes // opened.rows)
    return Job(
        reader="",
        framework="",
        setting="",
        batch=batch,
        seconds=seconds,
        cores=default_threads(),
        image=image,
        paths=paths,
        split=split,
        format=reader.format,
        columns=opened.schema.names,
        files=[file.url if file.remote else file.path for file in files],
        stored_columns=list(names),
        features=[] if reader.format == "parquet" else [_feature(reader.schema.field(name), opened) for name in names],
        compression="" if packing == "none" else packing.upper(),
        buffer_rows=max(1, min(_BUFFER_ROWS, _BUFFER_BYTES // record_bytes)),
    )


def _feature(stored: pa.Field, opened: Opened) -> Feature:
    *lists, item = parts_of(stored.type)
    dtype = "string" if is_bytes(item) else "float32" if pa.types.is_floating(item) else "int64"
    # A fixed length parses faster, and the dataset's metadata may know of one.
    restored = opened.reader.schema
    shape = item_and_shape((restored.field(stored.name) if stored.name in restored.names else stored).type)[1]
    size = 0 if not lists else math.prod(filter(None, shape)) if shape and None not in shape else None
    return Feature(stored.name, dtype, size, len(lists) > 1)
