"""`xloader bench`: checks the options, chooses the contenders, and sums up their race."""

import os
import platform
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from importlib import metadata
from importlib.util import find_spec

import pyarrow as pa

import xloader
from xloader.errors import MissingExtraError, UsageError
from xloader.runtime.progress import ProgressCallback, progress_counter
from xloader.storage import Paths, origin
from xloader.tools.bench.page import render_page
from xloader.tools.bench.planning import plan_job, reasons_to_leave_out, settings_for
from xloader.tools.bench.race import race
from xloader.tools.bench.results import TITLES, Benchmark
from xloader.tools.common.columns import image_columns
from xloader.tools.common.dataset import main_split, open_dataset, path_texts, split_names
from xloader.tools.common.outputs import output_file
from xloader.utils.arguments import whole_number

_SHORT_PASS_SECONDS = 0.25
_NOISY = 1.5


def bench(
    paths: Paths,
    *,
    columns: Sequence[str] | None = None,
    split: str | None = None,
    config: str | None = None,
    format: str | None = None,
    frameworks: Sequence[str] = (),
    batch: int = 256,
    images: bool = False,
    seconds: float = 3.0,
    repeats: int = 3,
    report: str | os.PathLike[str] | None = None,
    progress: ProgressCallback | None = None,
) -> Benchmark:
    """Times shuffled batches into `frameworks`, by default those installed. `report` is an HTML file to write.

    With `images`, the first column of images is decoded and resized. Otherwise all stay as they are stored.
    """
    batch, repeats = whole_number(batch, "The batch size", 1), whole_number(repeats, "repeats", 1)
    if not 0 < seconds <= 3600:
        raise UsageError(f"seconds must be above 0 and at most 3,600, not {seconds!r}.")
    page = None if report is None else output_file(report, ".html", "report")
    frameworks = _choose(frameworks)
    texts = path_texts(paths)
    split = split or main_split(split_names(texts, format, config))
    opened = open_dataset(texts, split, format, columns, config=config)
    image = next(iter(image_columns(opened.layout, opened.table([(0, 32)]))), None) if images else None
    if images and image is None:
        raise UsageError("These files have no column of JPEG, PNG, GIF or WebP images to decode.")
    job = replace(plan_job(opened, texts, split, image, batch, seconds), config=config)

    native = "pyarrow" if job.format == "parquet" else "tf.data"
    notes = list(reasons_to_leave_out(native, opened))
    readers = ["xloader"] if notes else ["xloader", native]
    entries = [replace(job, reader=reader, framework=framework) for framework in frameworks for reader in readers]
    trials = sum(len(settings_for(one.reader, one.framework)) + repeats - 1 for one in entries)
    contenders = race(entries, repeats, opened.stored_bytes / opened.rows, progress_counter(trials, progress))

    rates = {(one.reader, one.framework): one.figures["rows_per_second"].median for one in contenders if one.figures}
    if rates and opened.rows / max(rates.values()) < _SHORT_PASS_SECONDS:
        notes.append("A pass takes under a quarter of a second, so the figures mostly show how fast one starts.")
    spreads = [one.figures["rows_per_second"] for one in contenders if one.figures]
    if any(spread.highest > _NOISY * spread.lowest for spread in spreads):
        notes.append("Runs of one reader differ by more than half. Try a quieter machine, or longer runs.")
    result = Benchmark(
        path=origin(opened.reader.files),
        format=job.format,
        files=len(opened.reader.files),
        bytes=opened.stored_bytes,
        rows=opened.rows,
        columns=job.columns,
        image=image,
        batch=batch,
        seconds=seconds,
        repeats=repeats,
        cores=job.cores,
        machine=f"{platform.system()} {platform.machine()}",
        versions=_versions([*frameworks, *["tensorflow"] * ("tf.data" in readers)]),
        contenders=contenders,
        speedups={
            framework: rates["xloader", framework] / rates[native, framework]
            for framework in frameworks
            if {("xloader", framework), (native, framework)} <= rates.keys()
        },
        notes=notes,
    )
    if page:
        page.write_text(render_page(result), "utf-8")
    return result


def _choose(frameworks: Sequence[str]) -> list[str]:
    for name in frameworks:
        if name not in TITLES:
            raise UsageError(f"A framework is one of {', '.join(TITLES)}, not {name!r}.")
        if not find_spec(name):
            raise MissingExtraError(f'{name} is not installed. Run: pip install "xloader[{name}]"')
    return list(dict.fromkeys(frameworks)) or list(filter(find_spec, ("torch", "tensorflow"))) or ["numpy"]


def _versions(frameworks: Sequence[str]) -> dict[str, str]:
    versions = {"Python": platform.python_version(), "xloader": xloader.__version__, "pyarrow": pa.__version__}
    for name in frameworks:
        for distribution in (name, f"{name}-cpu"):
            with suppress(metadata.PackageNotFoundError):
                versions[name] = metadata.version(distribution)
    return versions
