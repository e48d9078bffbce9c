"""The errors for what the native code finds wrong with a record."""

import pyarrow as pa

from xloader._native import records
from xloader.errors import DataError, PayloadError, RecordError
from xloader.formats.tfrecord.inference import KIND_NAMES
from xloader.limits import limits
from xloader.storage import File

REPLACE_OR_SKIP = "Copy or write the file again, or pass max_errors= to xl.open to go on without what is lost."
USE_RECORDS = 'Pass format="records" to xl.open to get the payloads unparsed.'
# A record beyond a limit may well be sound.
_ERROR_TYPES: dict[str, type[DataError]] = {
    "not_example": PayloadError,
    "too_large": DataError,
    "too_deep": DataError,
    "too_many_features": DataError,
}


def place(file: File, row: int) -> str:
    return f"{file.url}, record {row}"


def damage(file: File, row: int, fault: records.Fault) -> DataError:
    """The error for a fault that is about a whole record."""
    claim = f"claims {fault.number % 2**64:,} bytes"
    problem = {
        "broken_length": f"has a length that fails its checksum, so the file is damaged there"
        f"{'' if row else ' or is not TFRecord'}. {REPLACE_OR_SKIP}",
        "truncated": f"is cut short: the file is truncated. {REPLACE_OR_SKIP}",
        "bad_checksum": f"fails its checksum, so the file is damaged there. {REPLACE_OR_SKIP}",
        "not_example": f"is not a tf.train.Example or SequenceExample. {USE_RECORDS}",
        "too_large": f"{claim}, {limits.refusal('record_bytes')}",
        "too_deep": f"has unknown fields nested to a depth {limits.refusal('nesting')}",
        "too_many_features": f"takes the number of distinct features to one {limits.refusal('features')}",
    }[fault.reason]
    kind = _ERROR_TYPES.get(fault.reason, RecordError)
    if fault.reason == "too_large" and fault.number % 2**64 <= limits.record_bytes:
        kind, problem = RecordError, f"{claim}, but no record can have 2 GB or more. {REPLACE_OR_SKIP}"
    return kind(f"{place(file, row)} (at byte {fault.offset:,}) {problem}")


def type_mismatch(file: File, row: int, fault: records.Fault, field: pa.Field) -> DataError:
    """The error for a feature whose values do not fit its column."""
    if fault.reason == "wrong_kind":
        found = f"holds {KIND_NAMES[fault.number]} values"
        fitting = {1: "pa.binary()", 2: "pa.float32()", 3: "pa.int64()"}[fault.number]
    elif fault.reason == "wrong_count":
        found, fitting = f"holds {fault.number:,} values", "pa.list_(...)"
    elif fault.reason == "out_of_range":
        found, fitting = f"holds {fault.number}", "pa.int64()"
    elif fault.reason == "not_text":
        found, fitting = "holds bytes that are not UTF-8", "pa.binary()"
    else:
        return damage(file, row, fault)
    return DataError(
        f"{place(file, row)}: feature {field.name!r} {found}, which does not fit the column's type, {field.type}. "
        f"Give it a type that fits, as in schema=pa.schema({{{field.name!r}: {fitting}}}), "
        "or pass max_errors= to go on without such records."
    )


def count_mismatch(file: File, expected: int, found: str) -> DataError:
    """The error for a file that has "more" or "fewer" records than were stated."""
    return DataError(
        f"{file.url} holds {found} records than the {expected:,} that the dataset's metadata or index states. "
        "The file is truncated, or was replaced after they were written: copy or write the dataset again."
    )
