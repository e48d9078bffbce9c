"""The list of contenders."""

from dataclasses import dataclass

from benchmarks.workloads import Workload
from xloader.tools.bench.contenders import PYARROW_SETTINGS, TF_DATA_SETTINGS


@dataclass(frozen=True)
class Contender:
    """A reader of one format into one framework."""

    name: str
    module: str  # has `pipeline(job)`, and imports its library at the top
    format: str
    framework: str
    settings: tuple[str, ...] = ("default",)  # the fastest counts
    environment: str | None = None

    def can_read(self, workload: Workload) -> bool:
        if self.module == "dali" and (workload.hashed or workload.gzip):
            return False  # it has no operator for either
        return self.format in workload.formats

    def settings_for(self, workload: Workload) -> tuple[str, ...]:
        if self.module == "petastorm_torch" and {"image", "body"} & set(workload.columns):
            return ("reader",)  # its loader refuses text and bytes
        return self.settings


def xloader(kind: str, framework: str) -> Contender:
    return Contender(f"xloader {kind} to {framework}", "xloader", kind, framework)


XLOADER = [xloader(kind, framework) for framework in ("tensorflow", "torch") for kind in ("tfrecord", "parquet")]
READY_MADE = {
    framework: Contender(f"ready-made batches to {framework}", "ready_made", "parquet", framework)
    for framework in ("tensorflow", "torch")
}
TF_DATA = Contender("tf.data", "tf_data", "tfrecord", "tensorflow", TF_DATA_SETTINGS)
BY_HAND = Contender("pyarrow by hand", "pyarrow_loop", "parquet", "torch", PYARROW_SETTINGS)
WITH_A_DICT = Contender("pyarrow with a dict", "pyarrow_dict", "parquet", "torch", PYARROW_SETTINGS)
POLARS = Contender("Polars by hand", "polars_loop", "parquet", "torch", ("a file for each core", "one file ahead"))
DALI = Contender("DALI on the CPU", "dali", "tfrecord", "torch", ("dynamic", "static"), "dali")
TFRECORD_PACKAGE = Contender("tfrecord package", "tfrecord_package", "tfrecord", "torch", environment="peers")
HUGGING_FACE = Contender(
    "Hugging Face streaming", "hugging_face", "parquet", "torch", ("in process", "workers"), "peers"
)
PEERS = [
    TF_DATA,
    DALI,
    Contender("Petastorm to tensorflow", "petastorm_tf", "parquet", "tensorflow", ("rebatch", "unbatch"), "petastorm"),
    Contender("Petastorm to torch", "petastorm_torch", "parquet", "torch", ("reader", "loader"), "petastorm"),
    TFRECORD_PACKAGE,
    HUGGING_FACE,
    BY_HAND,
    POLARS,
]
