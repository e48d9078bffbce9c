import pyarrow.parquet as pq

from xloader.formats.parquet import read_footer
from xloader.formats.parquet.metadata.column_chunk import ColumnChunk
from xloader.storage import resolve
from xloader.storage.context import ReadContext


def byte_range(entry):
    """Where pyarrow's entry for a column chunk puts it."""
    start = min(filter(None, [entry.data_page_offset, entry.dictionary_page_offset]), default=0)
    return start, start + entry.total_compressed_size


def first_chunk(path):
    return read_footer(resolve(path)[0], ReadContext()).chunks(0, [0])[0]


def assert_footer_matches_arrow(path):
    footer, metadata = read_footer(resolve(path)[0], ReadContext()), pq.read_metadata(path)
    groups = list(map(metadata.row_group, range(metadata.num_row_groups)))
    assert footer.row_groups == [(group.num_rows, group.total_byte_size) for group in groups]
    for number, group in enumerate(groups):
        leaves = range(group.num_columns if group.num_rows else 0)
        for chunk, entry in zip(footer.chunks(number, leaves), map(group.column, leaves), strict=True):
            own = {"encodings": set(entry.encodings), "byte_range": byte_range(entry)}
            own["is_in_another_file"] = bool(entry.file_path)
            own["compression"] = entry.compression.replace("UNKNOWN", "LZ4_HADOOP")
            shown = ColumnChunk._fields[: ColumnChunk._fields.index("offset_index")]  # pyarrow shows no more.
            assert chunk[: len(shown)] == tuple(own[name] if name in own else getattr(entry, name) for name in shown)
            assert any(chunk.offset_index) == entry.has_offset_index
