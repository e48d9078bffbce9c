"""What opening a dataset needs of each file's footer."""

from collections.abc import Generator, Hashable, Sequence
from contextlib import closing
from itertools import chain

import pyarrow as pa

from xloader._native.footer import outlines
from xloader.formats.parquet.metadata.footer import Footer, cached_footer
from xloader.storage import File, map_files
from xloader.storage.bulk import is_local, read_ends
from xloader.storage.context import ReadContext

# A file's schema, its family, and each row group's rows and bytes. Files of one family have the same stored columns,
# types and writer. The groups' own counts are the ones that readers go by: the footer's total is wrong in some files.
Summary = tuple[pa.Schema, int, list[tuple[int, int]]]

_MIN_FILES = 64  # The footers of fewer are all parsed and cached, since reads will want them.
_MAX_REMEMBERED_BYTES = 8 << 20


def summarise(dataset: Hashable, files: Sequence[File], context: ReadContext) -> Generator[Summary, None, None]:
    """Of many local files, only those whose schema or metadata is new get a whole `Footer`."""
    families: dict[Hashable, int] = {}

    def footer_of(file: File) -> Footer:
        return cached_footer(dataset, file, context)

    def summary_of(footer: Footer) -> Summary:
        family = families.setdefault((footer.types_key, footer.created_by), len(families))
        return footer.schema, family, footer.row_groups

    if len(files) < _MIN_FILES or not all(map(is_local, files)):
        with closing(map_files(footer_of, files)) as footers:
            yield from map(summary_of, footers)
        return

    known: dict[Hashable, Summary] = {}
    remembered = 0
    usual_size = max(footer_of(files[0]).size, footer_of(files[len(files) // 2]).size)
    with closing(read_ends(files, 2 * usual_size + 1024, outlines, last=True)) as found:
        for file, outline in zip(files, chain.from_iterable(found), strict=True):
            if outline and (like := known.get(outline[0])):
                yield like[0], like[1], outline[1]
                continue
            yield (summary := summary_of(footer_of(file)))
            if outline:
                if (remembered := remembered + sum(map(len, outline[0]))) > _MAX_REMEMBERED_BYTES:
                    known, remembered = {}, 0
                known[outline[0]] = summary
