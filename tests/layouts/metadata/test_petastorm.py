import io
import pickle
import zlib
from contextlib import suppress

import numpy as np
import PIL.Image
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from support.plain import columns_of, rows_of
from support.sources import layout_of, write

import xloader as xl
from xloader.codecs import BadRowError
from xloader.layouts.tensor_codecs import StoredArray
from xloader.limits import limits
from xloader.petastorm import make_reader

KEY = "dataset-toolkit.unischema.v1"
calls = []


def record_call(*arguments):
    calls.append(arguments)


def pickled_schema(*fields, package="petastorm"):
    """As Python 2 pickled it. A field is a name, a NumPy class, a shape, a codec and whether it may be null."""

    def instance(module, name):
        return f"ccopy_reg\n_reconstructor\n(c{package}.{module}\n{name}\nc__builtin__\nobject\nNtR"

    def pair(name, dtype, shape, codec, nullable=False):
        sizes = "".join("N" if size is None else f"I{size}\n" for size in shape)
        values = f"(V{name}\ncnumpy\n{dtype}\n({sizes}t{instance('codecs', codec) if codec else 'N'}I0{nullable:d}\nt"
        field = f"ccopy_reg\n_reconstructor\n(c{package}.unischema\nUnischemaField\nc__builtin__\ntuple\n{values}tR"
        return f"(V{name}\n{field}l"

    pairs = "".join(pair(*field) for field in fields)
    return f"{instance('unischema', 'Unischema')}(V_fields\nccollections\nOrderedDict\n(({pairs}ltRdb.".encode()


def store(folder, pickled, columns):
    write(folder / "part-0.parquet", columns)
    pq.write_metadata(pa.table(columns).schema.with_metadata({KEY: pickled}), folder / "_common_metadata")
    return folder


def saved(array, compressed=False):
    out = io.BytesIO()
    np.savez_compressed(out, arr=array) if compressed else np.save(out, array)
    return out.getvalue()


def decode(codec, *cells):
    return codec.decode(pa.field("x", pa.binary()), pa.array(cells, pa.binary()), np.zeros(len(cells), np.uint64))["x"]


def test_a_declared_size_of_zero_allows_any(tmp_path):
    folder = store(
        tmp_path, pickled_schema(("x", "int64", (0, 2), "NdarrayCodec")), {"x": [saved(np.eye(2, dtype="i8"))]}
    )
    assert columns_of(xl.open(folder).batch(1)) == {"x": [[[1, 0], [0, 1]]]}


def test_an_image_declared_as_floats_is_not_taken_for_packed_ones(tmp_path):
    PIL.Image.new("L", (2, 2), 7).save(png := io.BytesIO(), "PNG")  # OpenCV writes floats as 8 bits.
    folder = store(tmp_path, pickled_schema(("x", "float32", (2, 2), "CompressedImageCodec")), {"x": [png.getvalue()]})
    assert columns_of(xl.open(folder).batch(1)) == {"x": [png.getvalue()]}
    assert next(make_reader(folder)).x.tolist() == [[7, 7], [7, 7]]


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_a_pickle_that_names_another_callable_is_refused_and_it_is_not_called(tmp_path, protocol):
    class Calls:
        def __reduce__(self):
            return record_call, ("called",)

    pickled = pickle.dumps(Calls(), protocol)
    with pytest.raises(xl.DataError, match=r"_common_metadata is refused.*record_call"):
        xl.open(store(tmp_path, pickled, {"id": [1]}))
    assert not calls
    pickle.loads(pickled)
    assert calls.pop() == ("called",)


@pytest.mark.parametrize(
    "name", ["builtins.print", "builtins.getattr", "builtins.int", "numpy.load", "pyspark.sql.types.Row", "this.s"]
)
@pytest.mark.parametrize("form", ["c{}\n{}\n(Vcalled\ntR.", "(Vcalled\ni{}\n{}\n."])
def test_no_other_name_in_an_allowed_module_passes(tmp_path, capsys, name, form):
    with pytest.raises(xl.DataError, match=f"refused: it uses '{name}'"):
        xl.open(store(tmp_path, form.format(*name.rsplit(".", 1)).encode(), {"id": [1]}))
    assert not capsys.readouterr().out


def test_a_damaged_pickle_gives_a_schema_or_our_error(tmp_path):
    good, rng, errors = pickled_schema(("id", "uint8", (), "ScalarCodec")), np.random.default_rng(0), 0
    for _ in range(200):
        damaged = bytearray(good)
        damaged[rng.integers(len(good))] = rng.choice(list(b"(tNRbdl0.\x81\x85\x94\x8d"))
        try:
            layout_of(store(tmp_path, bytes(damaged), {"id": [1]}))
        except xl.DataError as error:
            errors += "_common_metadata" in str(error)
    assert errors > 150


@pytest.mark.parametrize("package", ["petastorm", "av.ml.dataset_toolkit", "av.experimental.deepdrive.dataset_toolkit"])
def test_native_columns_take_their_declared_types(tmp_path, package):
    fields = ("id", "uint8", (), "ScalarCodec"), ("name", "string_", (), None), ("grid", "float32", (2, 1), None)
    columns = {"id": pa.array([200], pa.int16()), "name": ["é"], "grid": [[1.0, 2.0]]}
    (batch,) = xl.open(store(tmp_path, pickled_schema(*fields, package=package), columns)).batch(1)
    assert columns_of([batch]) == {"id": [200], "name": ["é".encode()], "grid": [[[1], [2]]]}
    assert (batch["id"].dtype, batch["grid"].dtype) == (np.uint8, np.float32)


def test_null_cells_and_images_of_varying_size(tmp_path):
    out = io.BytesIO()
    PIL.Image.new("L", (2, 1), 9).save(out, "PNG")
    cells = {"whole": saved(np.ones(2, "i4")), "real": saved(np.ones(1)), "list": saved(np.ones(1, "i4"))}
    cells |= {"fixed": out.getvalue(), "varying": out.getvalue()}
    pickled = pickled_schema(
        ("whole", "int32", (2,), "NdarrayCodec", True),
        ("real", "float64", (1,), "NdarrayCodec", True),
        ("list", "int32", (None,), "NdarrayCodec", True),
        ("fixed", "uint8", (1, 2), "CompressedImageCodec", True),
        ("varying", "uint8", (None, None), "CompressedImageCodec", True),
    )
    store(tmp_path, pickled, {name: [None, cell] for name, cell in cells.items()})
    assert columns_of(xl.open(tmp_path).fill_nulls().batch(2)) == {
        "whole": [[0, 0], [1, 1]],
        "real": [[0], [1]],
        "list": [[], [1]],
        "fixed": [[[0, 0]], [[9, 9]]],
        "varying": [b"", out.getvalue()],
    }
    (batch,) = xl.open(tmp_path, columns=["real", "list"]).batch(2)
    assert np.isnan(batch["real"][0, 0]) and batch["list"].tolist() == [[], [1]]
    for name in ("whole", "fixed"):
        with pytest.raises(xl.SchemaError, match=f"row 0, column '{name}'.*fill_nulls"):
            list(xl.open(tmp_path, columns=[name], max_errors=9).batch(2))
    (batch,) = xl.open(tmp_path, columns=["whole"]).decode(whole=None).batch(2).to_arrow()
    assert batch["whole"].to_pylist() == [None, cells["whole"]]


@given(st.data(), st.sampled_from(["?", "u1", ">i4", "f2", "f8", "S3", "U2"]), st.booleans(), st.sampled_from("CF"))
def test_arrays_come_back_as_numpy_saved_them(data, dtype, compressed, order):
    shape = tuple(data.draw(st.lists(st.none() | st.integers(0, 3), max_size=3)))
    shapes = st.tuples(*(st.integers(0, 3) if size is None else st.just(size) for size in shape))
    finite = {"allow_nan": False} if dtype[0] == "f" else None
    arrays = data.draw(st.lists(hnp.arrays(dtype, shapes, elements=finite), max_size=3))
    declared = np.dtype(dtype[0] if dtype[0] in "SU" else dtype).newbyteorder("=")
    codec = StoredArray("npz" if compressed else "npy", declared, shape)
    decoded = decode(codec, *(saved(np.array(array, order=order), compressed) for array in arrays))
    assert rows_of(decoded) == [array.tolist() for array in arrays]


@pytest.mark.parametrize(
    ("cell", "problem"),
    [
        (saved(np.ones(3, "i4")), r"shape is \(3,\), but the dataset declares \(2,\)"),
        (saved(np.ones(2)), "holds float64, but the dataset declares int32"),
        (saved(np.array([None, None])), "holds object"),
        (saved(np.ones(2, "i4"))[:-4], "cannot reshape"),
        (b"", "cannot be decoded"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_cell_names_its_row(tmp_path, cell, problem):
    store(tmp_path, pickled_schema(("x", "int32", (2,), "NdarrayCodec")), {"x": [saved(np.ones(2, "i4")), cell]})
    with pytest.raises(xl.DataError, match=f"row 1, column 'x'.*{problem}"):
        list(xl.open(tmp_path).batch(2))


@settings(max_examples=400)
@given(st.sampled_from(["npy", "npz"]), st.integers(0, 10**6), st.integers(0, 255))
def test_a_damaged_cell_gives_an_array_or_a_bad_row(container, place, byte):
    cell = bytearray(saved(np.arange(4, dtype="i2").reshape(2, 2), container == "npz"))
    cell[place % len(cell)] = byte
    with suppress(BadRowError):
        decoded = decode(StoredArray(container, np.dtype("i2"), (None, 2)), bytes(cell)).tolist()
        assert container == "npy" or decoded == [[[0, 1], [2, 3]]]


def test_a_cell_may_inflate_only_so_far(monkeypatch):
    monkeypatch.setattr(limits, "decompressed_bytes", 1000)
    codec = StoredArray("zlib", np.dtype("u1"), (None,))
    assert decode(codec, zlib.compress(bytes(1000))).lengths.tolist() == [1000]
    with pytest.raises(BadRowError, match=r"xloader\.limits\.decompressed_bytes"):
        decode(codec, zlib.compress(bytes(1001)))
    with pytest.raises(BadRowError, match=r"xloader\.limits\.decompressed_bytes"):
        decode(StoredArray("npy", np.dtype("u1"), (None, None)), saved(np.zeros((10**12, 0), "u1")))
