"""`pack`, against a plain Python packer."""

import os
import pickle
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.numbered import FORMATS, write_table
from support.sequences import all_rows, check_epoch_and_resume, damage_group, rows_of

import xloader as xl
from xloader.rows import pack, regrouped

EOS, PAD = -1, -2


def documents(lengths):
    """Every token differs from every other."""
    ends = np.cumsum(lengths) + 1
    return [list(range(end - length, end)) for end, length in zip(ends.tolist(), lengths, strict=True)]


def write_documents(folder, docs, kind="parquet", files=1, group=None):
    table = pa.table({"id": range(len(docs)), "ids": pa.array(docs, pa.list_(pa.int64()))})
    for number, rows in enumerate(np.array_split(np.arange(len(docs)), files)):
        write_table(folder / f"part-{number}.{kind}", table.take(rows), kind, group)
    return xl.open(folder, schema=table.schema)


def packed_by_hand(docs, length, separator):
    tokens = [(token, nth) for nth, doc in enumerate(docs) if doc for token in doc + [separator] * bool(separator)]
    rows = []
    for start in range(0, len(tokens), length):
        ids, positions, segments, latest = [], [], [], None
        for token, nth in tokens[start : start + length]:
            ids.append(token)
            positions.append(positions[-1] + 1 if nth == latest else 0)
            segments.append((segments[-1] if segments else 0) + (nth != latest))
            latest = nth
        short = length - len(ids)
        rows.append((tuple(ids + [PAD] * short), tuple(positions + [0] * short), tuple(segments + [0] * short)))
    return rows


def pieces_of(rows):
    for ids, positions, segments in rows:
        ids, positions, segments = map(np.array, (ids, positions, segments))
        real = np.count_nonzero(segments)
        assert (ids[real:] == PAD).all() and not positions[real:].any() and segments[0] == 1
        assert set(np.diff(segments[:real]).tolist()) <= {0, 1}
        for segment in range(1, segments.max() + 1):
            assert positions[segments == segment].tolist() == list(range((segments == segment).sum()))
            yield ids[segments == segment].tolist()


placements = st.tuples(st.integers(1, 4), st.integers(1, 4))


@settings(max_examples=70)
@given(
    st.lists(st.integers(0, 12) | st.integers(0, 60), min_size=1, max_size=60),
    st.tuples(st.sampled_from(FORMATS), st.integers(1, 3), st.integers(1, 20)),
    st.tuples(st.integers(1, 24), st.sampled_from([None, EOS]), st.booleans()),
    st.booleans(),
    st.none() | st.sampled_from([1, 900, "1MiB"]),
    st.tuples(placements, placements, st.floats(0, 1)),
    st.tuples(st.sampled_from([3, 1 << 21]), st.sampled_from([200, 4 << 20]), st.sampled_from([2, 512])),
)
def test_every_token_comes_once(tmp_path_factory, lengths, files, arguments, selects, memory, resume, sizes):
    docs, (length, separator, whole), (cells, group_bytes, stretch) = documents(lengths), arguments, sizes
    dataset = write_documents(tmp_path_factory.mktemp("data"), docs, *files)
    if selects:
        dataset, docs = dataset.slice(1).filter(pc.bit_wise_and(pc.field("id"), 3) != 2), docs[1:]
        docs = [doc for number, doc in enumerate(docs, 1) if number & 3 != 2]
    with (
        mock.patch.multiple(regrouped, MAX_CELLS=cells, GROUP_BYTES=group_bytes),
        mock.patch.object(pack, "_MAX_STRETCH_ROWS", stretch),
    ):
        dataset = dataset.pack("ids", length, separator=separator, whole=whole, value=PAD)
        rows = all_rows(dataset)
        if whole:
            joined = [doc + [separator] * bool(separator) for doc in docs if doc]
            expected = [doc[start : start + length] for doc in joined for start in range(0, len(doc), length)]
            assert sorted(pieces_of(rows)) == sorted(expected)
        else:
            assert rows == packed_by_hand(docs, length, separator)
        check_epoch_and_resume(dataset.shuffle(3, memory=memory) if memory else dataset, rows, *resume)


@pytest.mark.parametrize(
    ("length", "draw"),
    [
        (2048, lambda rng: rng.lognormal(6, 1, 6000)),
        (512, lambda rng: rng.integers(16, 513, 6000)),
        (512, lambda rng: rng.exponential(200, 6000)),
        (1024, lambda rng: rng.normal(200, 80, 6000).clip(1)),
    ],
)
def test_whole_documents_fill_their_rows(tmp_path, length, draw):
    offsets = np.append(0, draw(np.random.default_rng(0)).astype(int).cumsum())
    ids = pa.LargeListArray.from_arrays(offsets, np.ones(offsets[-1], np.int8))
    pq.write_table(pa.table({"ids": ids}), tmp_path / "a.parquet", row_group_size=50)
    dataset = xl.open(tmp_path).pack("ids", length, whole=True)
    assert sum(int(batch["ids"].sum()) for batch in dataset.batch(64)) == offsets[-1]
    assert offsets[-1] / (dataset.num_rows * length) >= 0.97


def test_whole_rows_are_those_that_states_were_taken_with(tmp_path):
    dataset = write_documents(tmp_path, documents([3, 5, 2, 9, 4, 1, 2, 3])).pack("ids", 6, whole=True)
    assert [row[0] for row in all_rows(dataset)] == [
        (1, 2, 3, 17, 18, 19),
        (4, 5, 6, 7, 8, 0),
        (9, 10, 20, 21, 22, 23),
        (11, 12, 13, 14, 15, 16),
        (24, 25, 26, 27, 28, 29),
    ]


def test_columns_are_packed_together(tmp_path):
    columns = {
        "ids": pa.array([[1, 2], None, [3], []], pa.list_(pa.int32())),
        "mask": pa.array([[True, False], [], [True], None], pa.large_list(pa.bool_())),
        "words": [["a", "b"], [], ["c"], []],
        "points": pa.array([[[1, 1], [2, 2]], [], [[3, 3]], []], pa.list_(pa.list_(pa.float32(), 2))),
        "other": [0, 1, 2, 3],
    }
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    separator = {"ids": 9, "mask": True, "words": "|", "points": 0}
    dataset = xl.open(tmp_path).pack(list(separator), 3, separator=separator, value={"ids": -100})
    (batch,) = dataset.batch(2)
    assert {name: value.tolist() for name, value in batch.items()} == {
        "ids": [[1, 2, 9], [3, 9, -100]],
        "mask": [[True, False, True], [True, True, False]],
        "words": [["a", "b", "|"], ["c", "|", ""]],
        "points": [[[1, 1], [2, 2], [0, 0]], [[3, 3], [0, 0], [0, 0]]],
        "position_ids": [[0, 1, 2], [0, 1, 0]],
        "segment_ids": [[1, 1, 1], [1, 1, 0]],
    }
    assert [batch[name].dtype for name in ("ids", "position_ids", "segment_ids")] == ["int32", "int64", "int64"]
    assert dataset.schema == next(iter(dataset.batch(2).to_arrow())).schema


def test_rows_of_a_fixed_size_are_packed_anew(tmp_path):
    pq.write_table(pa.table({"ids": pa.array([[1, 2, 3], [4, 5, 6]], pa.list_(pa.int16(), 3))}), tmp_path / "a.parquet")
    assert [row[0] for row in all_rows(xl.open(tmp_path).pack("ids", 4))] == [(1, 2, 3, 4), (5, 6, 0, 0)]


def test_unequal_columns_are_refused_with_the_row(tmp_path):
    pq.write_table(pa.table({"a": [[1], [1, 2]], "b": [[1], [1]]}), tmp_path / "a.parquet")
    with pytest.raises(xl.DataError, match=r"a\.parquet.*row 1: column 'a' has 2 items and 'b' has 1"):
        len(xl.open(tmp_path).pack(["a", "b"], 4).batch(1))


def test_null_items_need_a_value(tmp_path):
    pq.write_table(pa.table({"ids": [[1, 2], [3, None]]}), tmp_path / "a.parquet")
    with pytest.raises(xl.SchemaError, match=r"a\.parquet.*row 1 on, column 'ids'.*fill_nulls"):
        all_rows(xl.open(tmp_path).pack("ids", 2))
    for filled in (
        xl.open(tmp_path).fill_nulls(ids=7).pack("ids", 2),
        xl.open(tmp_path).pack("ids", 2).fill_nulls(ids=7),
    ):
        assert [row[0] for row in all_rows(filled)] == [(1, 2), (3, 7)]


def test_a_file_without_the_column_is_not_passed_over(tmp_path):
    pq.write_table(pa.table({"id": [0], "ids": [[1, 2]]}), tmp_path / "a.parquet")
    pq.write_table(pa.table({"id": [1]}), tmp_path / "b.parquet")
    with pytest.raises(xl.SchemaError, match=r"b\.parquet lacks the column 'ids'"):
        xl.open(tmp_path).pack("ids", 2).batch(1).to_arrow()


@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize("is_counted_first", [False, True])
def test_rows_that_need_a_damaged_document_are_marked(tmp_path, monkeypatch, whole, is_counted_first):
    monkeypatch.setattr(pack, "_MAX_STRETCH_ROWS", 2)
    docs, path = documents([3] * 40), tmp_path / "a.parquet"
    pq.write_table(pa.table({"ids": docs}), path, row_group_size=10, write_page_checksum=True)
    strict, tolerant = (xl.open(path, max_errors=errors).pack("ids", 6, whole=whole) for errors in (0, 9))
    if is_counted_first:
        assert strict.num_rows == tolerant.num_rows == 20
    before = path.stat()
    damage_group(path, 1)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(xl.DataError, match="row group 1"):
        all_rows(strict)
    loader = tolerant.shuffle(0).batch(4).to_numpy()
    tokens = [token for batch in loader for row in rows_of(batch) for token in row[0] if token]
    assert len(set(tokens)) == len(tokens) >= 66
    assert not set(tokens) & set(range(31, 61))
    assert loader.stats()["bad_rows"] > 0


def test_every_facade_gives_the_same_rows(tmp_path):
    dataset = write_documents(tmp_path, documents([5, 0, 9, 2] * 20)).pack("ids", 8).shuffle(1).batch(4)
    expected = [{name: value.tolist() for name, value in batch.items()} for batch in dataset.to_numpy()]
    assert [batch.to_pydict() for batch in dataset.to_arrow()] == expected
    for loader in (dataset.to_torch(), dataset.to_tf(), pickle.loads(pickle.dumps(dataset))):
        assert [{name: np.asarray(value).tolist() for name, value in batch.items()} for batch in loader] == expected
    assert dataset.to_tf().element_spec["segment_ids"].shape == (4, 8)


def test_packed_sources_mix(tmp_path):
    docs = documents([5, 9, 2] * 8)
    stream = write_documents(tmp_path / "a", docs[:12]).pack("ids", 8).shuffle(0)
    whole = write_documents(tmp_path / "b", docs[12:], "tfrecord").pack("ids", 8, whole=True)
    mixed = xl.mix([stream, whole], weights=[stream.num_rows, whole.num_rows]).batch(stream.num_rows + whole.num_rows)
    rows = [row for batch in mixed.take(30) for row in rows_of(batch)]
    assert set(rows) == {*all_rows(stream), *all_rows(whole)}
    assert {rows.count(row) for row in rows} <= {29, 30, 31}


def test_a_state_is_for_one_packing(tmp_path):
    dataset = write_documents(tmp_path, documents([4] * 8))
    state = dataset.pack("ids", 4).batch(2).state_after(1)
    for other in (dataset, dataset.pack("ids", 4, whole=True)):
        with pytest.raises(xl.StateError, match=r"the call of pack or window is 'pack\(4\)'"):
            other.batch(2).resume(state)


@pytest.mark.parametrize(
    ("chain", "message"),
    [
        (lambda d: d.map(dict).pack("ids", 4), r"cannot follow map.*xl\.write"),
        (lambda d: d.shuffle().pack("ids", 4), r"Write \.pack\(\.\.\.\) before \.shuffle"),
        (lambda d: d.batch(2).window(4), r"Write \.window\(\.\.\.\) before \.batch"),
        (lambda d: d.pack("ids", 4).slice(1), r"Write \.slice\(\.\.\.\) before \.pack"),
        (lambda d: d.window(2).filter(pc.field("id") > 0), r"Write \.filter\(\.\.\.\) before \.window"),
        (lambda d: d.pack("ids", 4).window(2), "window cannot follow pack"),
        (lambda d: d.pack("ids", 4).bucket("ids"), "bucket cannot follow pack"),
        (lambda d: xl.mix([d, d]).pack("ids", 4), "on each source"),
        (lambda d: d.decode(ids=xl.Pad()).pack("ids", 4), "is decoded"),
        (lambda d: d.pack("id", 4), "needs a column of lists"),
        (lambda d: d.pack("idz", 4), "Did you mean"),
        (lambda d: d.pack("ids", 0), "at least 1"),
        (lambda d: d.pack("ids", 4, separator="</s>"), "no item of column 'ids'"),
        (lambda d: d.pack("ids", 4, separator=[1, 2]), "no item of column 'ids'"),
        (lambda d: d.pack("ids", 4, separator={}), "has nothing for 'ids'"),
        (lambda d: d.pack("ids", 4, value={"id": 1}), "names 'id'"),
        (lambda d: d.pack("ids", 4).decode(id=xl.Pad()), "names 'id'"),
        (lambda d: d.window(2, by="ids"), "single values"),
        (lambda d: d.fill_nulls(id=0).window(2, by="id"), "sees stored values"),
    ],
)
def test_what_cannot_work_is_refused(tmp_path, chain, message):
    with pytest.raises(xl.Error, match=message):
        chain(write_documents(tmp_path, documents([4] * 8)))


@pytest.mark.parametrize("verb", ["pack", "window"])
def test_new_rows_can_be_written(tmp_path, verb):
    stored = write_documents(tmp_path / "in", documents([5, 9, 2] * 4))
    dataset = stored.pack("ids", 8) if verb == "pack" else stored.window(3)
    written = xl.write(dataset, tmp_path / "out")
    assert [each.to_pylist() for each in written.batch(5).to_arrow()] == [
        each.to_pylist() for each in dataset.batch(5).to_arrow()
    ]


@pytest.mark.parametrize("kind", [pa.int32(), pa.int64()])
@pytest.mark.parametrize("edge", [65_535, 65_536, -1, 2**31 - 1, -(2**31), 2**31, -(2**31) - 1, 2**63 - 1])
def test_tokens_and_fillers_of_any_size_keep_their_values(tmp_path, kind, edge):
    edge = int(np.clip(edge, *((-(2**31), 2**31 - 1) if kind == pa.int32() else (-(2**63), 2**63 - 1))))
    pq.write_table(
        pa.table({"ids": pa.array([[1, 2], [edge]], pa.list_(kind))}), tmp_path / "a.parquet", row_group_size=1
    )
    (batch,) = xl.open(tmp_path).pack("ids", 4).batch(1)
    assert (batch["ids"].tolist(), batch["ids"].dtype) == ([[1, 2, edge, 0]], kind.to_pandas_dtype())
    for fillers, row in (({"separator": edge}, (1, 2, edge, 0)), ({"value": edge}, (1, 2, edge, edge))):
        assert all_rows(xl.open(tmp_path).slice(0, 1).pack("ids", 4, **fillers))[0][0] == row
