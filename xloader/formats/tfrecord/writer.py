"""The writer of TFRecord files."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext
from typing import BinaryIO, ClassVar

import pyarrow as pa
from zlib_ng import gzip_ng

from xloader._native import records
from xloader.errors import SchemaError, printable
from xloader.formats.base import FormatWriter
from xloader.formats.tfrecord.example_encoding import encoding_of

_GZIP_LEVEL = 3


class TFRecordWriter(FormatWriter):
    """Writes each row as an `Example`, or as a `SequenceExample` if a column is a list of lists."""

    compressions: ClassVar[Mapping[str, str]] = {"none": "", "gzip": ".gz"}

    def __init__(self, schema: pa.Schema, compression: str) -> None:
        super().__init__(schema, compression)
        self._encodings = [encoding_of(field) for field in schema]
        owners: dict[str, str] = {}
        for encoding in self._encodings:
            for feature in encoding.fields():
                if feature.name in owners:
                    raise SchemaError(
                        f"Columns {owners[feature.name]!r} and {encoding.key!r} would both be written as the feature "
                        f"{feature.name!r}. Leave one out of columns=."
                    )
                owners[feature.name] = encoding.key
        self._encode(pa.RecordBatch.from_arrays([pa.nulls(0, kind) for kind in schema.types], schema=schema))

    def write(self, file: BinaryIO, chunks: Iterable[pa.RecordBatch]) -> None:
        zipped = self.compression == "gzip"
        with gzip_ng.GzipNGFile("", "wb", _GZIP_LEVEL, file, mtime=0) if zipped else nullcontext(file) as stream:
            for chunk in chunks:
                stream.write(encode_examples(self._encode(chunk)))

    def _encode(self, chunk: pa.RecordBatch) -> pa.RecordBatch:
        features: dict[str, pa.Array] = {}
        for encoding, column in zip(self._encodings, chunk.columns, strict=True):
            features |= encoding.write(column)
        self.features |= {name: values.type for name, values in features.items()}
        return pa.record_batch(features)

    def notes(self) -> Iterator[str]:
        if bits := [name for name in sorted(self.features) if name.endswith(":float64")]:
            yield (
                f"An Example has no float64, so {bits[0]!r}{f' and {len(bits) - 1} more' * (len(bits) > 1)} got the "
                "bits, as int64. xloader restores them, as does tf.bitcast. Pass float32=True to round instead."
            )


def encode_examples(batch: pa.RecordBatch) -> bytes:
    """One framed `Example` for each row, or a `SequenceExample` if any column is a list of lists.

    A column holds int64, float32 or binary, alone or in one or two levels of `pa.list_`. A null is left out.
    """
    try:
        return records.encode_examples(*batch.__arrow_c_array__())
    except ValueError as error:
        raise SchemaError(f"Column {printable(error)}.") from None
