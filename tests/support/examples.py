"""Reads TFRecord files as the engine does, and says what the protobuf library makes of the same payloads."""

import numpy as np
import pyarrow as pa
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from xloader.formats.base import LostRows, OpenOptions
from xloader.formats.tfrecord.opening import open_tfrecords
from xloader.storage import resolve
from xloader.storage.context import ReadContext


def _sequence_example_class():
    """TensorFlow's message, without the seconds that importing TensorFlow takes. An Example is its first field."""
    file = descriptor_pb2.FileDescriptorProto(name="examples.proto", syntax="proto3")
    types = descriptor_pb2.FieldDescriptorProto

    def add(owner, name, repeated=False, **fields):
        message = owner.add(name=name)
        for number, (field, kind) in enumerate(fields.items(), 1):
            typed = {"type_name": kind} if isinstance(kind, str) else {"type": kind}
            label = types.LABEL_REPEATED if repeated else types.LABEL_OPTIONAL
            message.field.add(name=field, number=number, label=label, **typed)
        return message

    for name, kind in [("Bytes", types.TYPE_BYTES), ("Floats", types.TYPE_FLOAT), ("Ints", types.TYPE_INT64)]:
        add(file.message_type, name, repeated=True, value=kind)
    feature = add(file.message_type, "Feature", bytes_list="Bytes", float_list="Floats", int64_list="Ints")
    feature.oneof_decl.add(name="kind")
    for field in feature.field:
        field.oneof_index = 0
    add(file.message_type, "FeatureList", repeated=True, feature="Feature")
    for name, value in [("Features", "Feature"), ("FeatureLists", "FeatureList")]:
        holder = add(file.message_type, name, repeated=True, items="ItemsEntry")
        add(holder.nested_type, "ItemsEntry", key=types.TYPE_STRING, value=value).options.map_entry = True
    add(file.message_type, "SequenceExample", context="Features", feature_lists="FeatureLists")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("SequenceExample"))


SequenceExample = _sequence_example_class()


def values_of(feature):
    kind = feature.WhichOneof("kind")
    return kind and list(getattr(feature, kind).value)


def expected_row(payload, schema):
    message = SequenceExample.FromString(payload)
    features, lists, row = message.context.items, message.feature_lists.items, {}
    for field in schema:
        is_list = pa.types.is_list(field.type) or pa.types.is_fixed_size_list(field.type)
        if is_list and pa.types.is_list(field.type.value_type):
            key = field.name.removeprefix("feature_lists/")
            row[field.name] = [values_of(step) for step in lists[key].feature] if key in lists else None
            continue
        values = values_of(features[field.name]) if field.name in features else None
        if values is not None and not is_list:
            (values,) = values or [None]
        row[field.name] = values
    return row


def same(first, second):
    """Equality under which NaN is NaN, but 1 is not 1.0."""
    return repr(first) == repr(second)


def open_source(paths, context=None, parse=True, **options):
    return open_tfrecords(resolve(paths), OpenOptions(context or ReadContext(), **options), parse)


def read_range(source, unit, start, stop, context=None, columns=None):
    return read_ranges(source, unit, [(start, stop)] * (start < stop), context, columns)


def read_ranges(source, unit, ranges, context=None, columns=None):
    """A dict for each row, and None for each that is lost."""
    rows = []
    columns = source.schema.names if columns is None else columns
    for chunk in source.read_ranges(unit, np.array(ranges, np.int64).reshape(-1, 2), columns, context or ReadContext()):
        assert chunk.num_rows
        if isinstance(chunk, LostRows):
            rows += [None] * chunk.num_rows
            continue
        chunk.validate(full=True)
        assert chunk.schema == pa.schema([source.schema.field(name) for name in columns])
        rows += chunk.to_pylist()
    assert len(rows) == sum(stop - start for start, stop in ranges)
    return rows


def read_all(source, context=None, columns=None):
    counts = enumerate(source.units.rows.tolist())
    return [row for unit, rows in counts for row in read_range(source, unit, 0, rows, context, columns)]
