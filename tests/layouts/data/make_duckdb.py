"""Writes the folder `duckdb-1.4` beside this file. Needs that version of DuckDB, the last to call a null "NULL"."""

from pathlib import Path

import duckdb

rows = duckdb.sql("select * from (values (1, 'Lyon'), (2, null)) t(id, city)")
rows.write_parquet(str(Path(__file__).with_name("duckdb-1.4")), partition_by=["city"])
