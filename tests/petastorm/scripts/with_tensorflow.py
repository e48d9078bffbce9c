import tensorflow as tf
from petastorm import make_batch_reader, make_reader
from petastorm.tf_utils import make_petastorm_dataset, tf_tensors
from report import IN_ORDER, PLAIN, STORE, report


def read(case, reader, then=lambda dataset: dataset):
    with reader:
        dataset = then(make_petastorm_dataset(reader))
        specs = tf.nest.map_structure(lambda spec: f"{spec.dtype.name} {spec.shape}", dataset.element_spec)
        report(f"{case}: spec", [specs])
        report(case, dataset)


FIELDS = [
    "id",
    "part",
    "level",
    "score",
    "even",
    "name",
    "code",
    "price",
    "photo",
    "depth",
    "sized",
    "counts",
    "points",
]
read("rows", make_reader(STORE, [*FIELDS, "tags"], **IN_ORDER))
read(
    "pipeline",
    make_reader(STORE, ["id", "photo"], **IN_ORDER),
    lambda dataset: dataset.map(lambda row: (row.photo, row.id)).batch(5).repeat(2),
)
read("times", make_reader(PLAIN, ["day", "at", "raw"], **IN_ORDER))
read("batches", make_batch_reader(PLAIN, ["id", "x", "text", "pair", "day", "at", "raw", "flag"], **IN_ORDER))
read("rebatched", make_batch_reader(PLAIN, ["id", "x"], **IN_ORDER), lambda dataset: dataset.unbatch().batch(7))

with make_reader(STORE, ["id", "pose"], **IN_ORDER) as reader, tf.Graph().as_default():
    tensors = tf_tensors(reader)
    with tf.compat.v1.Session() as session:
        report("session", [session.run(tensors) for _ in range(3)])
