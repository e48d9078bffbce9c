"""The benchmarks run, at a tiny scale, and their contenders do the same work. Nothing here judges a speed."""

import importlib
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from benchmarks import chart, clocks, data, environments, reads, report, sorted_data, syscalls
from benchmarks.contenders.catalog import BY_HAND, DALI, POLARS, TF_DATA, XLOADER
from benchmarks.contenders.job import Job
from benchmarks.figures import Figure, short
from benchmarks.forks import ForkServer
from benchmarks.probes import consuming
from benchmarks.runner import Runner, Trial
from benchmarks.shuffling import __main__ as shuffling
from benchmarks.shuffling import picture, readers
from benchmarks.workloads import MAIN, WORKLOADS

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks need Linux")
needs_strace = pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")

SCALE = 0.004


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("benchmarks")


def benchmark(folder, arguments):
    results = folder / "results.json"
    options = ["--data", folder, "--json", results, "--scale", str(SCALE), "--seconds", "0.05"]
    command = [sys.executable, "-m", "benchmarks", *arguments.split(), *options]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(results.read_text())


@pytest.mark.filterwarnings("ignore:The given NumPy array is not writable")
@pytest.mark.parametrize("name", [*MAIN, "tabular+map", "tabular-gzip", "small-files"])
def test_every_contender_delivers_the_same_epoch(folder, name):
    workload, files = WORKLOADS[name], data.ensure(folder, name, SCALE)
    epochs = set()
    for contender in (*XLOADER, TF_DATA, BY_HAND, POLARS):
        if contender.can_read(workload):
            job = Job(workload, files / contender.format, contender.framework, contender.settings[0])
            batches = list(importlib.import_module(f"benchmarks.contenders.{contender.module}").pipeline(job)())
            assert set(batches[0]) == set(workload.columns)
            if workload.decode_images:
                assert tuple(batches[0]["image"].shape[1:]) == (224, 224, 3)
            epochs.add(tuple(sorted(key for batch in batches for key in batch[workload.columns[0]].numpy().tolist())))
    [keys] = epochs
    assert len(keys) > 1


def test_what_runs_in_a_peers_environment_needs_no_xloader():
    script = """
import importlib, sys, unittest.mock
sys.modules["xloader"] = None
for name in "petastorm petastorm.pytorch petastorm.tf_utils tensorflow torch torch.utils.dlpack".split():
    sys.modules[name] = unittest.mock.MagicMock()
sys.modules["nvidia"] = sys.modules["nvidia.dali"] = unittest.mock.MagicMock()
for name in sys.argv[1:]:
    importlib.import_module(f"benchmarks.{name}")
"""
    modules = "probes.dispatch probes.reading probes.training probes.petastorm_swap shuffling.readers"
    modules += " contenders.petastorm_tf contenders.petastorm_torch contenders.dali forks"
    subprocess.run([sys.executable, "-c", script, *modules.split()], cwd=Path(__file__).parents[1], check=True)


def test_the_main_suite_gives_ratios_to_the_fastest_peer_and_a_chart(folder):
    results = benchmark(folder, "main --cases wide --peers tf.data pyarrow polars")
    figures = {(figure["subject"], figure["unit"]): figure["value"] for figure in results["suites"]["main"]}
    fastest = {
        "tfrecord": figures["tf.data", "rows/s"],
        "parquet": max(figures[peer.name, "rows/s"] for peer in (BY_HAND, POLARS)),
    }
    leads = [figures[ours.name, "x"] for ours in XLOADER]
    assert leads == pytest.approx([figures[ours.name, "rows/s"] / fastest[ours.format] for ours in XLOADER])

    labels = {element.text for element in ElementTree.fromstring(chart.draw(results))}
    assert labels >= {"wide", "parquet to torch", *(f"{short(lead)}x" for lead in leads)}
    printed = report.tables("main", [Figure(**figure) for figure in results["suites"]["main"]])
    assert f"| `wide` | {' | '.join(f'{short(lead)}x' for lead in leads)} |" in printed


def test_only_a_peer_far_behind_its_rival_runs_a_single_round(tmp_path, monkeypatch):
    rates = {TF_DATA: 1, POLARS: 100, BY_HAND: 70, DALI: 50}
    monkeypatch.setattr(Runner, "_run", lambda _, trial, setting: {"rows_per_s": rates[trial.contender]})
    trials = {each: Trial(each, "wide", "reading:steady") for each in rates}
    results = Runner(tmp_path, 3, 1, 1, [], None).measure(trials, rivals=[[TF_DATA], [POLARS, BY_HAND, DALI]])
    assert [len(runs.rounds) for runs in results.values()] == [3, 3, 3, 1]


def test_a_graph_counts_every_row_of_each_epoch():
    import tensorflow as tf

    rows = tf.data.Dataset.from_tensor_slices({"label": np.arange(1003)}).batch(10)
    sizes = consuming.sizes(Job(MAIN["tabular"], Path(), "tensorflow", ""), lambda: rows)
    first, second = (list(iter(sizes.__next__, 0)) for _ in range(2))
    assert (first[0], sum(first), sum(second)) == (10, 1003, 1003)
    assert max(second) > 10  # Python did not see each batch.


def test_forked_calls_share_no_state_and_outlive_a_failure():
    server = ForkServer(sys.executable, ["os"], {})
    try:
        assert server.call("os:chdir", {"path": "/"}, 60)["result"] is None
        assert server.call("os:getcwd", {}, 60)["result"] == str(Path.cwd())
        assert "status 3" in server.call("os:_exit", {"status": 3}, 60)["problem"]
        assert "FileNotFoundError" in server.call("os:chdir", {"path": ""}, 60)["log"]
    finally:
        server.close()


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_the_clocks_find_serial_parts_of_known_size(folder):
    found = environments.call("clocks.known:check", {}, clocks.preload(folder / "environments"), cores=1)
    assert found == pytest.approx({"gil": 0.2, "consumer": 0.1, "parallelism": 2.5}, rel=0.25)


def test_a_ceiling_comes_with_what_the_framework_alone_allows(folder):
    figures = benchmark(folder, "ceilings --cases tabular --rounds 1")["suites"]["ceilings"]
    assert [figure["subject"] for figure in figures] == [each.name for each in XLOADER]
    assert all(figure["value"] >= 1 and figure["details"]["best"] > 0 for figure in figures)


def test_the_suites_of_bounds_give_figures(folder):
    results = benchmark(folder, "memory resume soak sequences --cases gzip-1gb resume planning abandoned window")
    cases = {figure["case"] for figures in results["suites"].values() for figure in figures}
    assert cases == {"gzip-1gb", "resume", "planning", "abandoned", "window"}


@pytest.mark.parametrize(("value", "missed"), [(0.5, True), (1, False), (2, False), (2.5, True)])
def test_a_figure_outside_its_bounds_says_so(value, missed):
    assert ("MISSED" in str(Figure("case", "subject", value, "x", at_least=1, at_most=2))) == missed


def table(program, folder, capsys, *arguments):
    """The rows of the one Markdown table that a benchmark prints, by their first cell."""
    program.main([str(folder), "--scale", str(SCALE), *map(str, arguments)])
    lines = [line for line in capsys.readouterr().out.splitlines() if line.startswith("| ")]
    head, *rows = (line[2:-2].split(" | ") for line in lines)
    return {row[0]: dict(zip(head, row, strict=True)) for row in rows}


def test_shuffling_scores_new_orders_beside_saved_ones(folder, capsys):
    orders, svg = sorted_data.root(folder, SCALE) / "orders", folder / "shuffling.svg"
    orders.mkdir(parents=True)
    records, stored = sorted_data.ensure(folder, "tfrecord", SCALE), np.arange(sorted_data.row_count(SCALE))
    readers.record("tf.data", records, orders / "tf.data-seed-0-buffer-10000.npz", {"seed": 0, "buffer": 10_000})
    np.savez(orders / "petastorm-seed-0-buffer-10000.npz", order=stored, library="no shuffle")

    rows = table(shuffling, folder, capsys, "--readers", "xloader-64mb", "--svg", svg)
    assert set(rows) == {"Uniform permutation", 'xloader, memory="64MB"', "tf.data", "Petastorm"}
    labels = {row["Library"].split()[0]: float(row["Labels in a batch of 256"]) for row in rows.values()}
    # So few rows fit in any buffer. Unshuffled, a batch spans seven or eight runs of 40 rows.
    assert labels.pop("no") == pytest.approx(7.2, abs=0.1)
    assert labels == pytest.approx({"numpy": 93, "xloader": 93, "tensorflow": 93}, abs=2)
    accuracy = {name: float(row["Accuracy"].rstrip("%")) for name, row in rows.items()}
    assert accuracy["Uniform permutation"] > accuracy["Petastorm"]
    assert set(ElementTree.parse(svg).getroot().itertext()) >= set(rows)

    np.savez(orders / "xloader-seed-0.npz", order=stored // 2, library="repeats")
    with pytest.raises(SystemExit, match="each of the 4,000 rows once"):
        shuffling.report({"xloader": orders / "xloader-seed-0.npz"}, len(stored), svg)


def test_the_picture_has_steps_across_and_positions_up():
    drawn = ElementTree.fromstring(picture.draw("", [picture.Panel("", "", np.array([3, 0, 1, 2]), is_ours=True)]))
    moves = re.findall(r"m(\d+) ?(-?\d+)h0", drawn.find(".//{*}path").get("d"))
    dots = np.array(moves, int).cumsum(axis=0) / [picture.WIDTH, picture.HEIGHT]
    assert dots.tolist() == [[0, 0.25], [0.25, 1], [0.5, 0.75], [0.75, 0.5]]


@needs_strace
def test_system_calls_are_counted_for_each_folder(tmp_path):
    files, scratch, logs = folders = [tmp_path / name for name in ("dé>ta", "dé>ta scratch", "logs")]
    for made in folders:
        made.mkdir()
    (files / "file").write_bytes(bytes(1000))
    script = """
import os, sys, tempfile, threading
file, scratch = os.open(sys.argv[1], os.O_RDONLY), tempfile.TemporaryFile(dir=sys.argv[2])
threading.Thread(target=os.pread, args=(file, 5000, 900)).start()
os.write(scratch.fileno(), os.read(file, 30))
os.preadv(scratch.fileno(), [bytearray(4), bytearray(3)], 0)
"""
    subprocess.run([*syscalls.tracer(logs), sys.executable, "-Sc", script, files / "file", scratch], check=True)
    counts = syscalls.count(logs, {"data": files, "scratch": scratch})
    sizes = {name: total for name, total in counts.items() if name.endswith("bytes")}
    assert sizes == {"data read bytes": 130, "scratch write bytes": 30, "scratch read bytes": 7}
    assert counts["data read calls"] == 2


@needs_strace
def test_a_local_epoch_counts_as_one_reading_of_the_file(folder, capsys):
    [row] = table(reads, folder, capsys, "--local", "gzip", "--remote", "--ranks", 1).values()
    assert float(row["Read"]) == pytest.approx(1, abs=0.1)


def test_a_remote_epoch_is_summed_over_ranks_and_counted_apart_from_the_open(folder, capsys):
    [row] = table(reads, folder, capsys, "--local", "--remote", "tfrecord", "--ranks", 2).values()
    assert 1 <= float(row["Fetched"]) <= 2.2
    assert 0 < float(row["Open, MB"]) < 1  # of 4.4 MB, which an open without the index would walk
