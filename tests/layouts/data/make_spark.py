"""Writes `spark_vectors.parquet` beside this file. Needs Spark and Java."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

from pyspark.ml.linalg import Vectors, VectorUDT
from pyspark.sql import SparkSession
from pyspark.sql.types import ArrayType, IntegerType, MapType, StringType, StructType

dense, sparse, vector = Vectors.dense, Vectors.sparse, VectorUDT()
SCHEMA = (
    StructType()
    .add("user", StructType().add("id", IntegerType()).add("taste", vector).add("place", vector, False))
    .add("steps", ArrayType(StructType().add("state", vector)))
    .add("named", MapType(StringType(), vector))
)
ROWS = [
    ((1, sparse(3, {1: 5}), dense(1, 2)), [(dense(1, 2),), (sparse(2, {1: 7}),)], {"a": sparse(3, {2: 4})}),
    (None, [], None),
    ((3, None, sparse(2, {})), None, {"b": dense(1, 2, 3), "c": None}),
]

if __name__ == "__main__":
    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
    spark = SparkSession.builder.master("local[1]").config("spark.ui.enabled", False).getOrCreate()
    with tempfile.TemporaryDirectory() as scratch:
        spark.createDataFrame(ROWS, SCHEMA).coalesce(1).write.mode("overwrite").parquet(scratch)
        shutil.copy(next(Path(scratch).glob("*.parquet")), Path(__file__).parent / "spark_vectors.parquet")
