"""A write that the first calls of a map do not make, or undo, is found in its code. Code that only reads is not."""

import ast
import collections
import dataclasses
import functools
import heapq
import importlib
import io
import itertools
import linecache
import logging
import sys
import threading
import types

import numpy as np
import PIL.Image
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from zlib_ng import zlib_ng

import xloader as xl
from xloader.engine import prefetch
from xloader.engine.guard.outputs import written_arguments
from xloader.engine.guard.snapshot import Snapshot

ROWS, BATCH = 160, 4
FIRST_LATE_ROW = 60
TABLE = np.arange(ROWS, dtype=np.float64)
WORDS = {"a": 1, "b": 2}
HEADS = [np.arange(4.0)]
latest = None


@pytest.fixture
def dataset(monkeypatch):
    monkeypatch.setattr(prefetch, "_TASK_SECONDS", 0)
    return xl.open(pa.table({"id": range(ROWS)})).batch(BATCH).options(threads=4)


def overlaps(dataset, use, first_row=0, patience=0.1):
    """Whether another call comes while one waits. `use` gets the batches from `first_row` on."""
    alone, has_overlapped = threading.Lock(), threading.Event()

    def apply(batch):
        if alone.acquire(blocking=False):
            # Several wait, since one may come so late that all others within the prefetch are done.
            has_overlapped.wait(patience / 10 if 20 * BATCH <= batch["id"][0] < 30 * BATCH else 0)
            alone.release()
        else:
            has_overlapped.set()
        used = use(batch) if batch["id"][0] >= first_row else None
        return {"id": batch["id"] + (used is None)}

    assert len(list(dataset.map(apply))) == ROWS // BATCH
    return has_overlapped.is_set()


def holding(make):
    """Gives a function of state and a batch some state of its own, which is not blank."""
    return lambda function: lambda: functools.partial(function, make())


def noise():
    return np.random.default_rng(0).random(BATCH)


def fill(target, values):
    target[:] = values


def through_a_view(scratch, batch):
    part = scratch.reshape(2, -1)[0]
    part += 1


def through_containers(scratch, batch):
    parts = []
    parts.append({"first": scratch})
    for _, part in enumerate(parts):
        part["first"][0] = 1


def through_a_column(scratch, batch):
    batch["scratch"] = scratch
    batch["scratch"][0] = 1


def through_a_nested_function(scratch, batch):
    def write(*targets):
        targets[0][0] = 1

    write(scratch)


def growing_a_vocabulary(words, batch):
    for word in batch["id"].tolist():
        if word not in words:
            words[word] = len(words)


def rebinding_a_global(batch):
    global latest
    latest = batch["id"]


def rebinding_a_number():
    size = 0

    def remember(batch):
        nonlocal size
        size = len(batch["id"])

    return remember


def in_a_stream(stream, batch):
    print(batch, file=stream)


class Resizer:
    """Sets an attribute for the time of a call."""

    def __init__(self):
        self.size = 1

    def __call__(self, batch):
        return self.resized(len(batch["id"]))

    def resized(self, size):
        before, self.size = self.size, size
        result = np.zeros(self.size)
        self.size = before
        return result


class LateBuffer:
    buffer = None

    def __call__(self, batch):
        if self.buffer is None:
            self.buffer = torch.empty(BATCH)
        return self.buffer.copy_(torch.from_numpy(batch["id"])).numpy()


class Pool:
    def __init__(self):
        self._scratch = noise()

    @property
    def scratch(self):
        return self._scratch

    def borrow(self):
        return self._scratch[:2]


class ByName:
    def __init__(self):
        self.scratch, self.mode = noise(), "write"

    def __call__(self, batch):
        return getattr(self, self.mode)()

    def write(self):
        self.scratch[0] = 1


class Layer(torch.nn.Module):
    def forward(self, batch):
        self.latest = batch


class Vocabulary:
    def get(self, word):
        return len(word)

    def fill(self, scratch):
        scratch[0] = 1


class Chain:
    def __init__(self, *steps):
        self._modules = list(steps)

    def __call__(self, batch):
        return [step(batch) for step in self._modules]


@dataclasses.dataclass
class Box:
    left: object
    right: object


def beside_a_method_of_the_same_name():
    vocabulary, buffers = Vocabulary(), {"x": noise()}
    return lambda batch: fill(buffers.get("x"), vocabulary.get("word"))


def putting_a_generator_back(rng, batch):
    state = rng.bit_generator.state
    rng.bit_generator.state = state


def seeding_what_a_call_returns(rng, batch):
    same = (lambda: rng)()
    same.seed(0)


def without_source():
    exec("def write(batch): scratch[0] = 1", namespace := {"scratch": noise()})
    return namespace["write"]


def in_a_huge_table():
    rows = [[0.5] for _ in range(100_000)]
    return lambda batch: rows[-1].append(1)


def at_the_end_of_many_numbers():
    table = [*range(1000), noise()]
    return lambda batch: fill(table[-1], 1)


def after_many_other_steps():
    return Chain(*[Vocabulary().get] * 300, Resizer())


def deep_in_a_large_model():
    blocks = [torch.nn.Sequential(torch.nn.Sequential(torch.nn.Sequential())) for _ in range(250)]
    blocks[-1][0][0].append(Layer())
    return torch.nn.Sequential(*blocks)


def advancing(steps, batch):
    return next(steps)


WRITERS = {
    "the last of many numbers": at_the_end_of_many_numbers,
    "the last of many steps": after_many_other_steps,
    "a layer deep in a large model": deep_in_a_large_model,
    "an iterator": holding(itertools.count)(advancing),
    "an output by its place": holding(noise)(lambda scratch, batch: np.dot(np.eye(BATCH), noise(), scratch)),
    "a method's output": holding(noise)(lambda scratch, batch: noise().clip(0, 1, scratch)),
    "an output after a tuple": holding(noise)(lambda scratch, batch: np.concatenate([noise()], 0, scratch)),
    "an extension's argument": holding(noise)(lambda scratch, batch: zlib_ng.crc32(scratch)),
    "an extension's keyword": holding(noise)(lambda scratch, batch: zlib_ng.compressobj(zdict=scratch)),
    "a slice": holding(noise)(lambda scratch, batch: fill(scratch, batch["id"])),
    "by keyword": holding(noise)(lambda scratch, batch: fill(values=batch["id"], target=scratch)),
    "a view": holding(noise)(through_a_view),
    "containers": holding(noise)(through_containers),
    "a column": holding(noise)(through_a_column),
    "a nested function": holding(noise)(through_a_nested_function),
    "a callback": holding(lambda: [noise()])(lambda rows, batch: list(map(fill, rows, [1]))),
    "out=": holding(noise)(lambda scratch, batch: np.sqrt(batch["id"], out=scratch)),
    "a ufunc's output": holding(noise)(lambda scratch, batch: np.add(batch["id"], 1, scratch)),
    "copyto": holding(noise)(lambda scratch, batch: np.copyto(scratch, batch["id"])),
    "a heap": holding(lambda: [1])(lambda heap, batch: heapq.heappush(heap, 2)),
    "a tensor's method": holding(lambda: torch.rand(BATCH))(lambda scratch, batch: scratch.mul_(2)),
    "a vocabulary": holding(lambda: {"a": 0})(growing_a_vocabulary),
    "a stream": holding(io.StringIO)(in_a_stream),
    "a property": holding(Pool)(lambda pool, batch: fill(pool.scratch, 1)),
    "what a method returns": holding(Pool)(lambda pool, batch: fill(pool.borrow(), 1)),
    "a cache": holding(lambda: functools.cache(np.ones))(lambda cached, batch: fill(cached(BATCH), 2)),
    "a ring": holding(lambda: itertools.cycle([noise()]))(lambda ring, batch: fill(next(ring), 2)),
    "a bound method": lambda: [1].append,
    "a global": lambda: rebinding_a_global,
    "a number": rebinding_a_number,
    "an attribute that is put back": Resizer,
    "a buffer that is made late": LateBuffer,
    "a method by its name": ByName,
    "a layer in a library's model": lambda: torch.nn.Sequential(Layer()),
    "a method that has a dict's name": beside_a_method_of_the_same_name,
    "a list of modules": lambda: Chain(Resizer()),
    "a cast without a copy": holding(noise)(lambda scratch, batch: fill(scratch.astype("f8", copy=False), 1)),
    "a ufunc's at": holding(noise)(lambda scratch, batch: np.add.at(scratch, 0, 1)),
    "joined lists": lambda: lambda batch: fill((HEADS + HEADS)[0], 1),
    "a new dataclass": holding(noise)(lambda scratch, batch: fill(Box(0, scratch).right, 1)),
    "a defaultdict": holding(lambda: collections.defaultdict(int))(lambda counts, batch: counts[batch["id"][0]]),
    "a generator that is put back": holding(np.random.default_rng)(putting_a_generator_back),
    "a generator that a call returns": holding(np.random.RandomState)(seeding_what_a_call_returns),
    "seeding by another name": lambda: (lambda restart: lambda batch: restart(0))(np.random.seed),
    "an unbound method": holding(noise)(lambda scratch, batch: Vocabulary.fill(None, scratch)),
    "one file": lambda: lambda batch: np.save("batch.npy", batch["id"]),
    "code without source": without_source,
    "the end of a huge table": in_a_huge_table,
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_map_that_writes_only_in_later_calls_takes_turns(dataset, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert not overlaps(dataset, WRITERS[name](), FIRST_LATE_ROW)


WAYS = [
    *("{}[1:]", "{}.reshape(-1)", "np.asarray({})", "[{}][0]", "dict(a={})['a']", "{{'a': {}}}.get('a')", "same({})"),
    *("[each for each in [{}]][0]", "(lambda given: given)({})", "next(iter([{}]))", "Holder({}).held", "{}.T"),
    *("list(zip([0], [{}]))[0][1]", "({} if batch else None)", "({} + 0)", "{}.copy()", "np.array({})"),
]
WRITES = ["{}[0] = -1", "{} -= 1", "{}.fill(-1)", "np.negative({0}, out={0})", "np.copyto({}, -1)", "fill({})"]
HELPERS = """
def same(given): return given
def fill(target): target[:] = -1
class Holder:
    def __init__(self, held): self.held = held
"""


@given(st.lists(st.sampled_from(WAYS), max_size=5), st.sampled_from(WRITES))
def test_any_code_that_changes_a_shared_array_when_it_runs_is_found_before(ways, write):
    lines = ["v0 = shared", *(f"v{at + 1} = {way.format(f'v{at}')}" for at, way in enumerate(ways))]
    source = HELPERS + "\n    ".join(["def apply(batch):", *lines, write.format(f"v{len(ways)}")])
    linecache.cache["<generated>"] = len(source), None, source.splitlines(keepends=True), "<generated>"
    exec(compile(source, "<generated>", "exec"), names := {"np": np, "shared": np.ones(8)})
    is_found = bool(Snapshot(names["apply"], reads_code=True, finds_seeding=True).suspects)
    names["apply"]({"id": 0})
    assert is_found or (names["shared"] == 1).all()


@pytest.mark.parametrize(
    ("running", "edited"),
    [
        ("scratch[0] = batch", "return scratch[0], batch"),
        ("np.negative(batch, out=scratch)", "np.negative(batch, where=scratch)"),
        ("view = scratch; view += 1", "view = scratch; view = view + 1"),
        ("np.random.seed(0)", "return np.random.seed"),
    ],
)
def test_a_file_that_is_edited_while_it_runs_hides_no_write(tmp_path, running, edited):
    path, names = tmp_path / "train.py", {"np": np, "scratch": np.ones(8)}
    path.write_text(f"def apply(batch): {edited}")
    exec(compile(f"def apply(batch): {running}", path, "exec"), names)
    assert Snapshot(names["apply"], reads_code=True, finds_seeding=True).suspects


def test_a_notebooks_cell_is_read_though_each_statement_is_compiled_alone(tmp_path):
    source = "import numpy as np\ntable = np.ones(8)\ndef apply(batch): x = batch; return np.take(table, x, axis=0) + 1"
    (path := tmp_path / "cell.py").write_text(source)
    names = {}
    for statement in ast.parse(source).body:
        exec(compile(ast.Module([statement], []), path, "exec"), names)
    assert not Snapshot(names["apply"], reads_code=True).suspects


PROJECT = """
import ctypes, numpy as np
scratch, native = np.arange(4.0), ctypes.c_int()
def writes(batch): scratch[0] = 1
def holds_a_native_object(batch): return native.value
def seeds(batch): np.random.seed(0)
def reads(batch): return scratch + 1
"""


@pytest.mark.parametrize("name", ["writes", "holds_a_native_object", "seeds", "reads"])
def test_an_installed_project_is_read_like_any_other(dataset, tmp_path, monkeypatch, name):
    (folder := tmp_path / "site-packages").mkdir()
    (folder / "project.py").write_text(PROJECT)
    monkeypatch.syspath_prepend(folder)
    project = importlib.import_module("project")
    monkeypatch.setitem(sys.modules, "project", sys.modules.pop("project"))
    use = {
        "writes": lambda batch: project.writes(batch),
        "holds_a_native_object": lambda batch: project.holds_a_native_object(batch),
        "seeds": lambda batch: project.seeds(batch),
        "reads": lambda batch: project.reads(batch),
    }[name]
    assert overlaps(dataset, use, FIRST_LATE_ROW, 20 if name == "reads" else 0.1) == (name == "reads")


def test_a_write_to_what_a_function_imports_by_itself_is_found(monkeypatch):
    monkeypatch.setitem(sys.modules, "helpers", helpers := types.ModuleType("helpers"))
    helpers.scratch = noise()

    def write(batch):
        from helpers import scratch

        scratch[0] = 1

    assert Snapshot(write, reads_code=True).suspects


@pytest.mark.parametrize(
    ("headline", "places"),
    [
        ("resize(src, dsize[, dst[, fx[, fy[, interpolation]]]]) -> dst", [2]),
        ("rectangle(img, pt1, pt2, color[, thickness]) -> img", [0]),
        ("Canny(image, threshold1, threshold2[, edges[, apertureSize]]) -> edges", [3]),
        ("blobFromImage(image[, scalefactor[, size]]) -> retval", []),
        ("concatenate(\n    (a1, a2, ...),\n    axis=0,\n    out=None,\n    dtype=None\n)", [2]),
        ("einsum(subscripts, *operands, out=None)", []),
        ("concatenate((a1, a2, ...), /, axis=0, out=None, dtype=None)", [2]),
    ],
)
def test_a_native_function_names_its_outputs_in_its_docstring(headline, places):
    def native():
        pass

    # As with OpenCV's functions, it has no module and no signature.
    native = types.FunctionType(native.__code__, {"__name__": "cv2"})
    native.__doc__, native.__signature__ = f"{headline}\n.   More (words).", 0
    assert written_arguments(native, 4) == places


def test_a_native_function_writes_to_the_keywords_that_it_names_as_results():
    native = types.FunctionType((lambda: None).__code__, {"__name__": "cv2"})
    native.__doc__, native.__signature__ = "circle(img, center, radius) -> img", 0
    assert written_arguments(native, 0, ["center", "img"]) == ["img"]


def normalizing(batch):
    values = batch["id"].astype(np.float64)
    values -= TABLE[3]
    values[values < 0] = 0
    batch["weight"] = TABLE[batch["id"]]
    ids = batch["id"]
    ids += 1
    del batch["weight"]
    return values


def encoding(batch):
    rows = [[] for _ in batch["id"]]
    padded = np.zeros((len(rows), len(WORDS)))
    for at, row in enumerate(rows):
        row.extend(WORDS.get(word, 0) for word in "ab")
        padded[at, : len(row)] = row
    counts = dict(WORDS)
    counts["a"] += 1
    return padded


def with_own_generator(batch):
    generator = torch.Generator()
    generator.manual_seed(0)
    return torch.rand(1, generator=generator) + torch.rand(1, generator=torch.Generator().manual_seed(1))


class Cutout:
    def __init__(self, size):
        self.size, self.fill, self.unused = size, np.zeros(8), []

    def __call__(self, image):
        image[: self.size] = self.fill
        return image


class Augment:
    """Only the loop calls the methods that write."""

    def __init__(self):
        self.steps, self.rng, self.log = [Cutout(2), np.fliplr], np.random.default_rng(), logging.getLogger("augment")
        self.load()

    def load(self):
        self.mean = noise()

    def set_epoch(self, epoch):
        self.epoch = epoch

    def check(self, images):
        if len(images) > len(self.mean):
            raise ValueError("too many images")

    def __call__(self, batch):
        images = []
        for _ in batch["id"]:
            image = np.array(PIL.Image.new("L", (8, 8)))
            for step in self.steps:
                image = step(image)
            images.append(image)
        self.check(images)
        self.rng.shuffle(images)
        self.log.debug("%s", self.mean)
        batch["image"] = np.stack(images) - self.mean[0]
        batch["image"] /= 255
        return batch


class Residual(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(BATCH, BATCH)

    @torch.no_grad()
    def forward(self, batch):
        given = torch.from_numpy(batch["id"]).float()
        hidden = self.linear(given)
        hidden += given
        return hidden.relu_()


class LoadsOnce:
    def __call__(self, batch):
        if not hasattr(self, "table"):
            self.table, self.words = TABLE.copy(), dict(WORDS)
        return self.table[batch["id"]]


class LoadsInAMethod:
    model = None

    def load(self):
        self.model = torch.nn.Linear(1, 1)
        self.model.eval()

    def __call__(self, batch):
        if self.model is None:
            self.load()
        return self.model(torch.ones(1))


def decorated(function):
    @functools.wraps(function)
    def wrapper(*arguments):
        return function(*arguments)

    return wrapper


@decorated
def scaled(values, table):
    return values / table[1]


@decorated
def scaling(batch):
    batch["scaled"] = scaled(batch["id"], TABLE)
    number = WORDS["a"]
    number += 1
    table = TABLE.copy()
    table[:2][0] = number
    return Box(batch, number)


class Parser:
    def __init__(self, ids):
        self.ids = ids
        self.at = 0

    def advance(self):
        self.at += 1
        return self.ids[self.at]


def beside_a_function_that_writes():
    helpers = types.ModuleType("helpers")
    helpers.normalizing, helpers.rebinding_a_global = normalizing, rebinding_a_global
    return lambda batch: helpers.normalizing(batch)


READERS = {
    "a table among any number of inputs": lambda: lambda batch: np.einsum("i,j->ij", TABLE, batch["id"]),
    "a table as an input": lambda: lambda batch: np.dot(TABLE, TABLE) + TABLE.clip(TABLE, TABLE, np.empty(ROWS)),
    "arrays of its own": lambda: normalizing,
    "containers of its own": lambda: encoding,
    "a generator of its own": lambda: with_own_generator,
    "an object of its own": lambda: lambda batch: Parser(batch["id"]).advance(),
    "a helper that fills what it is given": lambda: lambda batch: fill(np.empty(BATCH), TABLE[:BATCH]),
    "a chain of transforms": Augment,
    "a model that works in place": Residual,
    "a table that the first call loads": LoadsOnce,
    "a model that a method loads": LoadsInAMethod,
    "decorators, constants and a dataclass": lambda: scaling,
    "one function of a module": beside_a_function_that_writes,
}


@pytest.mark.parametrize("name", READERS)
def test_a_map_that_writes_only_to_what_it_has_made_runs_on_several_threads(dataset, name):
    assert overlaps(dataset, READERS[name](), patience=20)
