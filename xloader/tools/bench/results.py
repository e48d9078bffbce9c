"""What a benchmark finds, and the words and figures that the terminal and the page share."""

from dataclasses import dataclass

FRAMEWORK_TITLES = {"torch": "PyTorch", "tensorflow": "TensorFlow", "numpy": "NumPy"}


@dataclass(frozen=True)
class Spread:
    """One figure over a contender's runs."""

    median: float
    lowest: float
    highest: float


@dataclass(frozen=True)
class Contender:
    """How one reader did, into one framework, with the best of its settings.

    `figures` has each of `METRICS`, unless there is a `failure`. `tried` has each setting's rows a second.
    """

    reader: str
    framework: str
    setting: str | None
    tried: dict[str, float]
    figures: dict[str, Spread]
    failure: str | None


@dataclass(frozen=True)
class BenchResult:
    """The result of `bench`. `speedups` has xloader's median rows/s over the native reader's, by framework."""

    path: str
    format: str
    files: int
    bytes: int
    rows: int
    columns: list[str]
    image: str | None
    batch: int
    seconds: float
    repeats: int
    cores: int
    machine: str
    versions: dict[str, str]
    contenders: list[Contender]
    speedups: dict[str, float]
    notes: list[str]


@dataclass(frozen=True)
class Metric:
    """The words for a figure: the `heading` of a column, and the `title` and `hint` of a chart."""

    heading: str
    title: str
    hint: str


METRICS = {
    "rows_per_second": Metric("rows/s", "Rows a second", "higher is better"),
    "megabytes_per_second": Metric("MB/s", "MB of files a second", "higher is better"),
    "first_batch_seconds": Metric("first, s", "Seconds to the first batch", "lower is better"),
    "cpu_cores": Metric("cores", "Cores kept busy", "CPU time over wall time"),
    "peak_megabytes": Metric("peak MB", "Peak memory, MB", "the whole process; lower is better"),
}


def figure(value: float) -> str:
    """Three digits, as in "1.25M"."""
    rounded = float(f"{value:.3g}")
    if rounded >= 1e4:
        return f"{rounded / 1e6:g}M" if rounded >= 1e6 else f"{rounded / 1e3:g}k"
    return f"{rounded:,.0f}" if rounded >= 100 else f"{round(rounded, 3):g}"


def verdicts(result: BenchResult) -> list[str]:
    sentences = []
    for framework, ratio in result.speedups.items():
        ours, native = (one for one in result.contenders if one.framework == framework)
        mine, theirs = ours.figures["rows_per_second"], native.figures["rows_per_second"]
        overlap = mine.lowest <= theirs.highest and theirs.lowest <= mine.highest
        sentences.append(
            f"Into {FRAMEWORK_TITLES[framework]}, xloader reads {ratio:.2f} times as fast as {native.reader}"
            f"{', but their runs overlap' if overlap else ''}."
        )
    return sentences
