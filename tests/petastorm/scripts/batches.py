import numpy as np
from petastorm import TransformSpec, make_batch_reader
from petastorm.predicates import in_lambda, in_set
from report import IN_ORDER, PLAIN, STORE, report


def read(case, url=PLAIN, ordered=True, **arguments):
    with make_batch_reader(url, **(IN_ORDER if ordered else {}), **arguments) as reader:
        batches = (batch._asdict() for batch in reader)
        # Petastorm gives a partition as a pandas Categorical.
        plain = ({**b, "year": np.asarray(b["year"])} if "year" in b else b for b in batches)
        report(case, plain, ordered=ordered)


def widen(frame):
    frame["grid"] = [np.full((2, 2), number, np.int16) for number in frame["id"]]
    frame["padded"] = [np.pad(tokens, (0, 4 - len(tokens))) for tokens in frame["tokens"]]
    frame["x"] = frame["x"] * 2
    frame["text"] = frame["text"].str.upper()
    return frame[frame["id"] % 3 != 0]


EVEN = ["id", "year", "x", "text", "gap", "pair", "price", "day", "at", "raw", "flag"]
read("every type", schema_fields=EVEN)
read("defaults", ordered=False, schema_fields=["id", "x"], num_epochs=2)
read("files", [f"{PLAIN}/year=2024/part-2.parquet", f"{PLAIN}/year=2024/part-10.parquet"], schema_fields=["id"])
read(
    "files of two partitions",
    [f"file:{PLAIN[7:]}/year={name}.parquet" for name in ("2023/part-0", "2024/part-2")],
    schema_fields=["id|year"],
)
read("no codecs", STORE, schema_fields=["id", "pose", "name"])
read("drop partitions", schema_fields=["id"], shuffle_row_drop_partitions=2)
read("filters", schema_fields=["id", "year"], filters=[[("year", ">", 2023)], [("year", "in", {"1999"})]])
read("filters and shard", schema_fields=["id"], filters=[("year", "=", 2024)], cur_shard=1, shard_count=2)
read("partition", schema_fields=["id", "year"], predicate=in_set({2023}, "year"))
read("predicate", schema_fields=["x", "text"], predicate=in_lambda(["x"], lambda x: (x > 2) & (x < 9)))
for shard in range(5):
    read(f"shard {shard}", schema_fields=["id"], cur_shard=shard, shard_count=5)

edits = [("grid", np.int16, (2, 2), False), ("padded", np.int32, (4,), False)]
spec = TransformSpec(widen, edit_fields=edits, removed_fields=["tokens"])
read("transform", schema_fields=["id", "x", "text", "tokens"], transform_spec=spec)
spec = TransformSpec(lambda frame: frame[["x", "id"]], selected_fields=["x", "id"])
read("selected", schema_fields=["id", "x", "text"], transform_spec=spec)

with make_batch_reader(PLAIN) as reader:
    fields = reader.schema.fields.values()
    report("schema", [(f.name, np.dtype(f.numpy_dtype).str, f.shape, f.codec, f.nullable) for f in fields])
