"""What a sound Parquet file can use that cannot be read. It is no damage, so `max_errors` does not excuse it."""

from collections.abc import Sequence

from xloader.errors import DataError
from xloader.formats.parquet.metadata.footer import ARROW_ERRORS, Footer


def refuse_unsupported(url: str, footer: Footer, group: int, columns: Sequence[str]) -> None:
    for name in columns:
        if problem := _problem(footer, group, name):
            raise DataError(f"{url}: column {name!r} {problem}, or leave it out with columns=.")


def _problem(footer: Footer, group: int, name: str) -> str | None:
    try:
        chunks = footer.chunks(group, footer.leaves[name])
    except ARROW_ERRORS as error:
        return "is encrypted, so it cannot be read. Write a decrypted copy" if "is encrypted" in str(error) else None
    if any(chunk.compression == "LZO" for chunk in chunks):
        return "is compressed with LZO, which pyarrow cannot read. Write it again with snappy or zstd"
    if any(chunk.is_in_another_file for chunk in chunks):
        return "is stored in other files, which this one only sums up. Open those"
    return None
