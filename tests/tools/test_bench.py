"""That each contender does the whole work, and that the figures reach the page. No speed is asserted."""

from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pyarrow as pa
import pytest
from support.commands import HOSTILE_NAMES, encoded_image, run, run_json, write_shards, write_table
from support.servers import http_server

from xloader import tools
from xloader.tools.bench.contenders import import_reader, settings_for
from xloader.tools.bench.job import plan_job
from xloader.tools.bench.process import ProcessError, call_in_process
from xloader.tools.bench.rounds import run_rounds
from xloader.tools.bench.timing import rows_per_second
from xloader.tools.common.dataset import open_dataset


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_the_figures_and_the_page(tmp_path):
    path = write_table(tmp_path / "<script>\xa0.parquet", {name: np.arange(1000) for name in HOSTILE_NAMES})
    options = "--framework", "numpy", "--seconds", 0.05, "--repeats", 2, "--report", tmp_path / "report.html"
    result = run_json("bench", path, *options)
    ours, native = result["contenders"]
    assert (ours["reader"], native["reader"]) == ("xloader", "pyarrow")
    assert native["setting"] == max(native["tried"], key=native["tried"].get)
    assert len(native["tried"]) == 2
    rates = [one["figures"]["rows_per_second"]["median"] for one in (ours, native)]
    assert result["speedups"] == {"numpy": pytest.approx(rates[0] / rates[1])}
    assert ours["figures"]["megabytes_per_second"]["median"] == pytest.approx(rates[0] * path.stat().st_size / 1e9)
    assert all(0 <= one["lowest"] <= one["median"] <= one["highest"] for one in ours["figures"].values())

    page = Page(tmp_path / "report.html")
    assert not any(tag == "script" or {"src", "href"} & set(attributes) for tag, attributes in page.tags)
    assert sum(attributes.get("class", "").startswith("bar") for _, attributes in page.tags) == 10
    assert all(
        text in page.text for text in (*HOSTILE_NAMES[:2], r"<script>\xa0.parquet", f"{rates[0] / rates[1]:.2f} times")
    )


def test_a_contender_that_fails_is_reported(tmp_path):
    path = write_table(tmp_path / "a.parquet", {"x": [1, 2], "y": [encoded_image("red"), b"no image"]})
    printed = run("bench", path, "--images", "--framework", "numpy", "--seconds", 0.05, "--repeats", 1, status=1).stdout
    assert "Failed: xloader into NumPy" in printed
    assert "Failed: pyarrow into NumPy" in printed


def test_no_native_reader_gets_a_url_without_its_options(tmp_path):
    write_shards(tmp_path / "data", "parquet", 1)
    with http_server(tmp_path) as port:
        url = f"http://127.0.0.1:{port}/data/data@1.parquet?token=x"
        result = tools.bench(url, frameworks=["numpy"], seconds=0.01, repeats=1, report=tmp_path / "report.html")
    assert [(one.reader, one.failure) for one in result.contenders] == [("xloader", None)]
    assert result.notes[0].startswith("pyarrow is left out")
    text = Page(tmp_path / "report.html").text
    assert ("1 Parquet file" in text, "A bar is one run." in text, "Settings tried" in text) == (True, True, False)


def test_options_that_cannot_work_are_refused_before_any_run(tmp_path):
    path = write_shards(tmp_path / "data", "parquet", 1)[0]
    assert ".html" in run("bench", path, "--report", path, status=2).stderr


@pytest.mark.parametrize(("batches", "expected"), [(10_000, 90), (10, 50)])
def test_a_slow_start_counts_but_does_not_swamp_a_short_run(batches, expected):
    now = [0]

    def one_pass():
        now[0] += 10
        for _ in range(batches):
            now[0] += 1
            yield None, 100

    assert rows_per_second(one_pass, 3, lambda: now[0]) == pytest.approx(expected, abs=1)


def test_contenders_take_turns_with_their_best_settings_until_they_fail():
    calls = []

    def run(name, setting):
        calls.append(name + setting)
        if setting == "!" or (calls.count("b1") == 2 and name == "b"):
            raise ProcessError(f"{name} broke")
        return {"rate": int(setting) * len(calls)}

    results = run_rounds({"a": ["2", "!", "0"], "b": ["1"], "c": ["!"]}, run, 3, best_by="rate")
    assert calls == ["a2", "a!", "a0", "b1", "c!", "a2", "a0", "b1", "a2"]
    assert (results["a"].setting, list(results["a"].tried), results["a"].median("rate")) == ("2", ["2", "0"], 12)
    assert [runs.failure for runs in results.values()] == [None, "b broke", "c broke"]


def test_a_setting_that_met_a_slow_moment_gets_a_second_try():
    rates = {"slow": iter([5, 5]), "fast": iter([1, 9, 8])}
    (runs,) = run_rounds(
        {"a": list(rates)}, lambda _, setting: {"rate": next(rates[setting])}, 3, best_by="rate"
    ).values()
    assert (runs.setting, runs.median("rate")) == ("fast", 8)


def test_a_fresh_process_gives_its_result_or_says_why_not(tmp_path, monkeypatch):
    def call(function, **arguments):
        return call_in_process(function, arguments, import_path=[], variables={"WORD": "yes"})

    monkeypatch.chdir(tmp_path)
    (tmp_path / "json.py").write_text("raise SystemExit('A folder of data is no place to import from.')")
    assert call("os:getenv", key="WORD") == "yes"
    with pytest.raises(ProcessError, match=r"^JSONDecodeError: Expecting") as raised:
        call("json:loads", s="?")
    assert "Traceback" in raised.value.stderr
    with pytest.raises(ProcessError, match="ended with status 3"):
        call("os:_exit", status=3)


def arrays_in(batch):
    import tensorflow as tf

    def plain(value):
        return value.values() if getattr(value, "is_nested", False) else value

    return [np.asarray(plain(leaf)) for leaf in tf.nest.flatten(batch, expand_composites=True)]


@pytest.mark.parametrize("framework", ["torch", "tensorflow"])
@pytest.mark.parametrize(("to", "native"), [("parquet", "pyarrow"), ("tfrecord", "tf.data")])
def test_every_setting_delivers_every_value(tmp_path, to, native, framework):
    rows = range(50)
    columns = {
        "x": pa.array([None, *rows[1:]], pa.float32()),
        "pair": pa.array([[row, row] for row in rows], pa.list_(pa.float32(), 2)),
        "tokens": pa.array([[100] * (row % 3) for row in rows], pa.list_(pa.float32())),
        "image": [encoded_image((1, 1, 1))] * 50,
    }
    paths = [str(tmp_path / "out")]
    tools.convert(write_table(tmp_path / "a.parquet", columns), paths[0], to=to, shard_size=2000)
    plan = plan_job(open_dataset(paths, None, None), paths, None, "image", batch=8, seconds=1)
    for reader in ("xloader", native):
        for setting in settings_for(reader, framework):
            passes = import_reader(reader)(replace(plan, reader=reader, framework=framework, setting=setting))
            for _ in range(2):
                batches, counts = zip(*passes(), strict=True)
                arrays = [array for batch in batches for array in arrays_in(batch)]
                assert sum(counts) == 50
                assert sum(array.sum() for array in arrays if array.dtype == np.float32) == 3 * 1225 + 4900
                assert sum(array.sum() for array in arrays if array.dtype == np.uint8) == 50 * 224 * 224 * 3
