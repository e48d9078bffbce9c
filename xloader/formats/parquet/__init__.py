"""Parquet files, read a row group at a time."""

from xloader.formats.parquet.metadata.footer import MAGIC, read_footer
from xloader.formats.parquet.reader import ParquetReader, open_parquet

__all__ = ["MAGIC", "ParquetReader", "open_parquet", "read_footer"]
