"""Text and bytes that repeat are held as codes. Whatever has no code comes all the same."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import xloader as xl
from xloader.engine.read import early
from xloader.engine.read.interning import InternedColumn
from xloader.engine.read.windows import hold

KINDS = [pa.string(), pa.large_string(), pa.binary(), pa.dictionary(pa.int16(), pa.string()), pa.string_view()]


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    kind=st.sampled_from(KINDS),
    names=st.lists(st.text("aé\0", max_size=20) | st.sampled_from(["x" * 70, "é" * 300, "y" * 5000]), min_size=1),
    room=st.sampled_from([0, 700, 1 << 20]),
    options=st.fixed_dictionaries({"use_dictionary": st.booleans(), "row_group_size": st.sampled_from([40, 500])}),
    blank=st.sampled_from([None, "", "none", "z" * 100]),
    max_errors=st.integers(0, 1),
    remainder=st.sampled_from(["keep", "pad"]),
)
def test_values_are_those_stored(tmp_path_factory, kind, names, room, options, blank, max_errors, remainder):
    names = [name.encode() for name in names] if kind == pa.binary() else names
    blank = blank.encode() if blank is not None and kind == pa.binary() else blank
    choices = names if blank is None else [*names, None]
    values = [choices[at] for at in np.random.default_rng(0).zipf(1.5, 300) % len(choices)]
    path = tmp_path_factory.mktemp("text") / "a.parquet"
    pq.write_table(pa.table({"id": range(300), "name": pa.array(values, kind)}), path, **options)
    dataset = xl.open(path, max_errors=max_errors).shuffle(0).batch(32, remainder=remainder)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(early, "_COLUMN_BYTES", room)
        for batch in dataset if blank is None else dataset.fill_nulls({"name": blank}):
            assert batch["name"].tolist() == [blank if values[row] is None else values[row] for row in batch["id"]]


@pytest.mark.parametrize("format", ["parquet", "tfrecord"])
def test_each_entry_is_one_object_in_all_batches(tmp_path, format):
    names = [f"category {number} of a kind with a long name" for number in range(3000)]
    stored = xl.write([{"name": names * 5}], tmp_path / "out", format=format)
    values = [value for batch in stored.shuffle(0).batch(64).to_torch() for value in batch["name"]]
    assert len(values) == 15_000 and len(set(map(id, values))) == len(set(values)) == 3000


@pytest.mark.parametrize(("odd", "problem"), [(None, "it holds a null"), (b"\xff", "its text is not UTF-8")])
def test_an_unfit_value_among_many_that_repeat_is_named(tmp_path, odd, problem):
    column = pa.array([b"fine"] * 70 + [odd] + [b"fine"] * 29).view(pa.string())
    pq.write_table(pa.table({"name": column}), path := tmp_path / "a.parquet")
    with pytest.raises(xl.Error, match=f"row 70, column 'name': {problem}"):
        list(xl.open(path).shuffle(0).batch(10))


def test_long_documents_are_filled_in_whatever_their_letters(tmp_path):
    texts = [f"{row} " + "aé字😀"[row % 4] * (250 + row) for row in range(400)]
    pq.write_table(pa.table({"text": texts}), path := tmp_path / "a.parquet")
    assert next(iter(xl.open(path).batch(400)))["text"].tolist() == texts


def test_more_values_than_codes_come_as_they_are(tmp_path):
    names = pa.array(np.arange(70_000)).cast(pa.string())
    pq.write_table(pa.table({"name": names}), path := tmp_path / "a.parquet", row_group_size=1000)
    assert [name for batch in xl.open(path).batch(5000) for name in batch["name"]] == names.to_pylist()


def objects_for_tensorflow(column, order):
    interned = InternedColumn(column.type, False, 0, None)
    rest, codes = interned.split(column)
    order = np.array(order, np.uint32)
    return interned.objects(codes.to_numpy()[order], [(hold(pa.record_batch({"rest": rest})), order)], 0)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(texts=st.lists(st.builds(str.__mul__, st.text("aé\0", max_size=17), st.sampled_from([1, 40])), min_size=1))
def test_bytes_for_tensorflow_act_as_any_others_and_outlive_their_neighbours(texts):
    stored = [text.encode() for text in reversed(texts)]
    made = objects_for_tensorflow(pa.array(texts), range(len(texts))[::-1]).tolist()
    assert made == stored and list(map(hash, made)) == list(map(hash, stored))
    assert pickle.loads(pickle.dumps(made)) == copy.deepcopy(made) == stored
    last = made.pop()
    del made
    objects_for_tensorflow(pa.array(["?" * len(text) for text in stored]), range(len(texts)))
    assert last == stored[-1]


def test_text_for_tensorflow_is_checked_to_be_utf8():
    column = pa.array([b"fine", b"long" * 500 + b"\xff"])
    assert objects_for_tensorflow(column, [1, 0]).tolist() == column.to_pylist()[::-1]
    assert objects_for_tensorflow(column.view(pa.string()), [1, 0]) is None


def test_a_code_adds_two_bytes_to_a_held_value():
    column = pa.array(["Y", "N"] * 500)
    rest, codes = InternedColumn(column.type, True, 1 << 20, None).split(column)
    assert codes.nbytes == 2 * len(column) and rest.nbytes < column.nbytes


def test_a_first_batch_of_hashed_columns_does_not_wait_for_pandas(tmp_path):
    pq.write_table(pa.table({"name": ["a", "b", None, "a"] * 25, "id": [1, None] * 50}), path := tmp_path / "a.parquet")
    script = "import sys, xloader as xl; rows = xl.open(sys.argv[1]).decode(name=xl.Hash(999), id=xl.Hash(999)); "
    script += "[batch] = rows.batch(100); print(len({*batch['name']}), len({*batch['id']}), 'pandas' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script, path], text=True).split() == ["3", "2", "False"]


def test_a_first_batch_of_text_and_lists_does_not_wait_for_pandas(tmp_path):
    names = ["long" * 30 + str(row) if row % 10 == 0 else "short" for row in range(100)]
    pq.write_table(
        pa.table({"name": names, "ids": [[1, 2]] * 100}), path := tmp_path / "a.parquet", use_dictionary=False
    )
    script = "import sys, xloader as xl; [batch] = xl.open(sys.argv[1]).shuffle(seed=0).batch(100); "
    script += "print(len(set(batch['name'])), len(batch['ids'].values), 'pandas' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script, path], text=True).split() == ["11", "200", "False"]
