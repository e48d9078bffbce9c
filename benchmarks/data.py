"""Writes a workload to DATA/<workload>/<format>, with pyarrow's and TensorFlow's own writers."""

import os
import shutil
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.workloads import WORKLOADS, Workload


def ensure(data: Path, name: str, scale: float = 1) -> Path:
    """The folder of the workload `name`, written first if it is missing. Each scale has folders of its own."""
    name = WORKLOADS[name].files_of or name
    folder = data / name if scale == 1 else data / f"scale-{scale:g}" / name
    if not (folder / "done").exists():
        print(f"Writing {folder}", file=sys.stderr, flush=True)
        _write(_scaled(WORKLOADS[name], scale), folder)
        (folder / "done").touch()
    return folder


def _scaled(workload: Workload, scale: float) -> Workload:
    """Scales the number of files where that is the workload's point, and otherwise their size."""
    fields = ("files", "distinct_files") if workload.files > workload.rows else ("rows", "group_rows")
    sizes: dict[str, Any] = {field: max(1, round(getattr(workload, field) * scale)) for field in fields}
    return replace(workload, **sizes)


def _write(workload: Workload, folder: Path) -> None:
    def path(kind: str, number: int) -> Path:
        return folder / kind / f"part-{number}.{kind}{'.gz' if workload.gzip else ''}"

    for kind in workload.formats:
        (folder / kind).mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    for number in range(workload.files):
        table = workload.make(rng, workload.rows) if number < workload.distinct_files else None
        for kind in workload.formats:
            target = path(kind, number)
            target.unlink(missing_ok=True)
            if table is None:
                os.link(path(kind, number % workload.distinct_files), target)
            elif kind == "parquet":
                repeated = pa.concat_tables([table] * workload.repeats)
                pq.write_table(repeated, target, row_group_size=workload.group_rows, compression=workload.compression)
            else:
                write_tfrecord(table, target, repeats=workload.repeats, gzip=workload.gzip)


def write_tfrecord(table: pa.Table, target: Path, *, repeats: int = 1, gzip: bool = False) -> None:
    import tensorflow as tf
    from isal import igzip

    lists = [_list_name(field.type) for field in table.schema]
    records = []
    for row in table.to_pylist():
        example = tf.train.Example()
        features = example.features.feature
        for list_name, (name, value) in zip(lists, row.items(), strict=True):
            if value is None:
                continue
            values = value if isinstance(value, list) else [value.encode() if isinstance(value, str) else value]
            getattr(features[name], list_name).value.extend(values)
        records.append(example.SerializeToString())

    plain = target.with_suffix("") if gzip else target
    with tf.io.TFRecordWriter(str(plain)) as writer:
        for record in records * repeats:
            writer.write(record)
    if gzip:
        # TensorFlow's own gzip takes minutes on gigabytes.
        with plain.open("rb") as source, igzip.open(target, "wb") as compressed:
            shutil.copyfileobj(source, compressed, 1 << 22)
        plain.unlink()


def _list_name(kind: pa.DataType) -> str:
    if pa.types.is_list(kind):
        return _list_name(kind.value_type)
    return "int64_list" if pa.types.is_integer(kind) else "float_list" if pa.types.is_floating(kind) else "bytes_list"
