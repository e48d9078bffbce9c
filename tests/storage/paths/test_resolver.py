import os
import pickle
import threading
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from xloader.errors import LoaderWarning, PathError, StorageError, UsageError
from xloader.storage import cache_folder, check_file_sets, map_files, resolve
from xloader.storage.context import ReadContext
from xloader.storage.filenames import natural_key, natural_order

pytestmark = pytest.mark.filterwarnings("error::xloader.errors.LoaderWarning")


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(os.fsencode(name))


def found(paths):
    return [os.path.relpath(file.path) for file in resolve(paths)]


def shards(numbers, total, stem="d/train", rest=""):
    return [f"{stem}-{number:05}-of-{total:05}{rest}" for number in numbers]


def test_a_folder_comes_in_natural_order_and_a_list_as_given():
    names = ["d/9/z", "d/10/a", "d/a/x", "d/a-b/x", "d/part-01", "d/part-1", "d/part-2", "d/part-10"]
    make(*reversed(names))
    assert found("d") == found(Path("d/")) == names
    assert found([Path(names[3]), names[0], "d/a"]) == [names[3], names[0], "d/a/x"]


@settings(max_examples=500)
@given(
    st.text("a/-01", max_size=3),
    st.lists(st.text("0129", max_size=3) | st.text("a/-01", max_size=3), max_size=5),
    st.text("a/-.1", max_size=3),
)
def test_the_quick_ways_to_sort_give_the_natural_order(start, middles, ending):
    paths = [start + middle + ending for middle in middles]
    assert [paths[place] for place in natural_order(paths)] == sorted(paths, key=natural_key)


def test_side_files_are_left_out_unless_they_are_named():
    side = ["d/_SUCCESS", "d/.a.crc", "d/a.crc", "d/b._COPYING_", "d/k_$folder$", "d/_temporary/a", "d/.git/a"]
    make("d/README.md", "d/_k=1/a", *side)
    assert found("d") == found("d/*") == found("d/**") == ["d/README.md", "d/_k=1/a"]
    assert found(side) == side
    assert found("d/_temporary") == found("d/_temp*/*") == ["d/_temporary/a"]
    assert {"_SUCCESS", ".git"} < {
        entry.name for entry in resolve("d")[0].store.children_if_allowed(os.path.abspath("d"))
    }


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("d/*.x", ["d/a.x"]),
        ("d/**/*.x", ["d/a.x", "d/p/b.x", "d/p/q/c.x"]),
        ("d/*/b.?", ["d/p/b.x", "d/p/b.y"]),
        ("d/**/q", ["d/p/q/c.x"]),
        ("d/**/**/[b-c].x", ["d/p/b.x", "d/p/q/c.x"]),
    ],
)
def test_globs(pattern, expected):
    make("d/a.x", "d/p/b.x", "d/p/b.y", "d/p/q/c.x")
    assert found(pattern) == expected
    assert {(file.root, file.named) for file in resolve(pattern)} == {(os.path.abspath("d"), False)}


def test_a_name_that_exists_is_not_a_pattern(monkeypatch):
    make("[ab]/x[1]", "[ab]/x1", "[ab]/y@2", "a/x1")
    assert found(["[ab]/x[1]", "[ab]/y@2"]) == ["[ab]/x[1]", "[ab]/y@2"]
    monkeypatch.chdir("[ab]")
    assert found("x?") == ["x1"]


def test_a_set_by_its_count():
    make(*shards(range(3), 3, rest=".tfrecord.gz"), *shards([0, 2], 3, "d/test"))
    assert found("d/train@3.tfrecord.gz") == shards(range(3), 3, rest=".tfrecord.gz")
    assert all(file.named for file in resolve("d/train@3.tfrecord.gz"))
    with pytest.raises(PathError, match="test-00001-of-00003 is missing"):
        resolve("d/test@3")
    with pytest.raises(PathError, match="Did you mean 'train-00000-of-00003"):
        resolve("d/train@999999999999.tfrecord.gz")


def test_a_gap_is_an_error_in_a_folder_and_a_glob_and_a_choice_in_a_list():
    make(*shards([0, 1, 3], 4))
    with pytest.raises(PathError, match=r"train-00002-of-00004 is missing: its set has 3 of 4"):
        check_file_sets(resolve("d"))
    with pytest.raises(PathError, match="train-00002-of-00004 is missing from the set of 4"):
        resolve("d/train-*")
    check_file_sets(resolve("d/train-0000[01]-*"))
    check_file_sets(resolve(shards([0, 3], 4)))


@pytest.mark.parametrize(
    "names",
    [
        shards([1, 2, 3], 3),
        ["d/train-00000-of-00002-3fa1.parquet", "d/train-00001-of-00002-9bc2.parquet"],
        [f"d/train_{number:05}_of_00002" for number in range(2)],
        [f"d/train-{number}-of-3" for number in range(3)],
        [f"d/train-{number}-of-12" for number in range(12)],
        [f"d/train_{number}_of_12" for number in range(1, 13)],
        shards([0], 2, "d/a/train") + shards([1], 2, "d/b/train"),
        shards([0, 1], 2, "d/a/train") + shards([0, 1], 2, "d/b/train"),
    ],
)
def test_whole_sets_pass_and_none_does_without_its_first_file(names):
    make(*names)
    check_file_sets(resolve("d"))
    os.remove(names[0])
    with pytest.raises(PathError, match="is missing"):
        check_file_sets(resolve("d"))


def test_a_glob_misses_a_shard_whose_number_is_not_padded():
    make(*(f"d/train-{number}-of-12" for number in range(12) if number != 3))
    with pytest.raises(PathError, match="train-3-of-12 is missing"):
        resolve("d/train-*")


def test_a_lone_share_is_no_set():
    make("d/sample_1_of_10.parquet")
    check_file_sets(resolve("d"))


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        ("data/trian", "Did you mean 'train'"),
        ("dta/train/*", "Did you mean 'data'"),
        (["data/train", "data/train/*.parqet"], "Did you mean 'a.parquet'"),
        ("data/none", "holds no data files"),
        ([], "paths is empty"),
        ("", "A path is empty"),
        ("data/\x1b[2J", r"\\x1b"),
    ],
)
def test_what_matches_nothing_is_an_error(paths, message):
    make("data/train/a.parquet", "data/none/_SUCCESS")
    with pytest.raises(PathError, match=message):
        resolve(paths)


@pytest.mark.parametrize("paths", [None, 3, [["a"]], {"a"}, {"train": "a"}])
def test_what_is_no_path_is_refused(paths):
    with pytest.raises(UsageError, match="paths"):
        resolve(paths)


def test_links_are_followed_but_not_in_circles():
    make("d/a", "elsewhere/b", "beside")
    for link, target in [("d/file", "../elsewhere/b"), ("d/folder", "../elsewhere"), ("d/self", "."), ("d/up", "..")]:
        os.symlink(target, link)
    assert found("d") == ["d/a", "d/file", "d/folder/b"]
    assert found("d/folder/../beside") == ["beside"]


def test_a_broken_link_or_a_pipe_is_an_error():
    make("d/a", "e/a")
    os.symlink("gone", "d/b")
    os.mkfifo("e/b")
    for paths, message in [("d", "link to gone"), ("d/*", "link to gone"), ("d/b", "link to gone"), ("e", "a pipe")]:
        with pytest.raises(PathError, match=message):
            resolve(paths)


def test_a_file_named_twice_comes_twice_with_a_warning():
    make("d/a")
    with pytest.warns(LoaderWarning, match="more than once"):
        assert found(["d/a", "./d/a"]) == ["d/a", "d/a"]


@pytest.mark.parametrize("paths", [["d", "d/a"], ["d/a*", "d/*"]], ids=str)
def test_entries_that_overlap_are_refused(paths):
    make("d/a")
    with pytest.raises(UsageError, match=r"both hold .*d/a, so its rows would come twice"):
        resolve(paths)


def test_files_survive_a_chdir_and_a_pickle(tmp_path, monkeypatch):
    odd = os.fsdecode(b"d/\xff b")
    make(odd, "e/a b", "f/a")
    monkeypatch.setenv("HOME", str(tmp_path))
    files = resolve(["d", (tmp_path / "e/a b").as_uri(), "~/f"])
    monkeypatch.chdir("/")
    assert pickle.loads(pickle.dumps(files)) == files
    assert [file.read(ReadContext(), 2, 99) for file in files] == [b"\xff b", b"a b", b"a"]


def test_a_file_that_changes_is_an_error():
    make("a", "b", "c")
    longer, rewritten, removed = resolve(["a", "b", "c"])
    Path("a").write_text("longer")
    os.utime("b", (0, 0))
    os.remove("c")
    for file, message in [(longer, "now has 6"), (rewritten, "written again")]:
        with pytest.raises(StorageError, match=message):
            file.open(ReadContext())
    with pytest.raises(PathError, match="removed"):
        removed.open(ReadContext())


def test_a_write_replaces_the_file_and_leaves_no_draft():
    make("d/a")
    (file,) = resolve("d")
    file.store.write(file.path, b"new")
    assert file.store.find(file.path).read(ReadContext()) == b"new"
    assert os.listdir("d") == ["a"]
    assert file.store.find(file.root) is None


@pytest.mark.parametrize(("size", "in_a_task"), [(1 << 20, 1), (10, 32)])
def test_map_files_keeps_order_looks_little_ahead_and_leaves_no_thread(size, in_a_task):
    make(*(f"d/{number}" for number in range(1000)))
    files, called = [replace(file, size=size) for file in resolve("d")], []
    assert list(map_files(lambda file: file.name, files)) == [str(number) for number in range(1000)]
    results = map_files(called.append, files)
    next(results)
    results.close()
    assert 1 <= len(called) <= 2 * os.cpu_count() * in_a_task
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("xloader-files")]


def test_the_cache_folder(monkeypatch):
    monkeypatch.setenv("XLOADER_CACHE", "/chosen")
    assert cache_folder() == Path("/chosen")
    monkeypatch.delenv("XLOADER_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", "/caches")
    assert cache_folder() == Path("/caches/xloader")


@pytest.mark.parametrize("bend", [Path, " {}".format, "simplecache::{}".format])
def test_a_url_that_is_bent_or_wrapped_is_refused_without_its_credentials(bend):
    with pytest.raises(UsageError, match="URL") as caught:
        resolve(bend("http://user:hunter2@127.0.0.1:1/a?signature=hunter2"))
    assert "hunter2" not in str(caught.value)
