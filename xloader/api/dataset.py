"""`Dataset` and its verbs. Each checks its arguments and returns a new description; none reads a row."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NoReturn, get_args

import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike

from xloader.api.by_value import balanced, counted_values, split
from xloader.api.chaining import check_chain, check_stored_rows
from xloader.api.reprs import dataset_html, dataset_text
from xloader.api.sequences import check_bucket, packed, windowed
from xloader.codecs.chained import Codecs, as_codec
from xloader.columns.nulls import filled_field
from xloader.columns.plain_types import plain_schema
from xloader.columns.values import Batch
from xloader.engine.indexing import rows_at
from xloader.engine.loader import Loader
from xloader.engine.planning import count_rows, placement_of, schedule_for, shuffles_for, start_of, state_at
from xloader.engine.recipe import Bucket, Map, Recipe, Shard, Source
from xloader.engine.snapshots import resumed
from xloader.errors import UsageError
from xloader.facades.arrow import arrow_loader
from xloader.facades.numpy import numpy_loader
from xloader.facades.targets import Names, Targets
from xloader.plan.sharding import Remainder
from xloader.plan.state import MAX_LANES
from xloader.runtime.jobs import Job, Precedence
from xloader.runtime.ranks import find_job
from xloader.storage.context import CacheSettings
from xloader.utils.arguments import column_names, parse_size, whole_number

if TYPE_CHECKING:
    import jax
    import tensorflow as tf
    import torch

    from xloader.facades.torch import TorchLoader

_MAX_LENGTH = 1 << 24


class Dataset:
    """An immutable, picklable description of batches. Make one with `xloader.open` or `xloader.mix`.

    Each verb returns a new dataset. Each call of a facade, such as `to_torch()`, gives a new loader that starts afresh.

    The stages always run as: slice, filter and random_split; pack, window or balance; shuffle, shard, bucket, batch,
    fill nulls, decode, map, repeat, take. Write the verbs in any order that means the same. A chain that reads as
    something else raises `UsageError`:

    | Verb | Cannot follow |
    |---|---|
    | `slice` | `filter`, unless `random_split` is between them, and all that `pack` cannot follow |
    | `filter`, `balance` | `pack`, `window`, `balance`, `map`, `take`, `resume`; a fill or `decode` of their columns |
    | `random_split` | All that `pack` cannot follow; `fill_nulls` or `decode` of its column |
    | `pack`, `window` | Any later stage but `fill_nulls` and `decode`; `pack`, `window`, `balance`, `resume` |
    | `window` | A `random_split` without `by` |
    | `bucket` | `pack`, `window`, `bucket`, `map`, `take`, `resume` |
    | `shuffle` | `take`, `resume`; a `map` that follows `batch` |
    | `shard` | `shard`, `take` |
    | `batch` | `batch` |
    | `fill_nulls`, `decode` | `map` |
    | `repeat` | `take` |

    Slices, filters, splits and maps may be repeated, and compose. A size is a number of bytes, or text such as
    `"256MiB"` or `"2 GB"`. `repr()` lists the columns and stages, as a table in a notebook, and reads no row.
    """

    __slots__ = ("_loader", "_recipe")

    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe
        self._loader: Loader[Batch] | None = None  # Counts the loops straight over this object.

    def __reduce__(self) -> tuple[Any, ...]:
        return Dataset, (self._recipe,)

    @property
    def schema(self) -> pa.Schema:
        """The selected columns, before any decoding. For a mix, those of its first source."""
        source = self._recipe.sources[0]
        if size := source.window_size:
            return pa.schema([(field.name, pa.list_(field.type, size)) for field in source.schema])
        return source.schema

    @property
    def num_rows(self) -> int:
        """The rows in an epoch, over all ranks."""
        if self._recipe.mix:
            raise UsageError("A mix is endless, so it has no num_rows. Ask its sources.")
        return count_rows(self._recipe)[0]

    @property
    def files(self) -> list[str]:
        """The data files, in stored order."""
        return [file.url for source in self._recipe.sources for file in source.layout.reader.files]

    def __len__(self) -> int:
        """The batches in one pass on this rank. An endless dataset raises `TypeError`."""
        return len(schedule_for(self._recipe, placement_of(self._recipe)))

    def __getitem__(self, index: object) -> NoReturn:
        raise TypeError(
            "A Dataset gives batches, and cannot be indexed. In place of DataLoader(dataset, batch_size=n), use "
            "dataset.batch(n).to_torch(). For some of its rows, use .rows(indices) or .slice(start, stop). "
            "For Hugging Face's Trainer, use xloader.transformers.Trainer."
        )

    def __repr__(self) -> str:
        return dataset_text(self._recipe)

    def _repr_html_(self) -> str:
        return dataset_html(self._recipe)

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Batch]:
        """NumPy batches. Each loop over this object is the next epoch; a copy or a derived dataset starts afresh."""
        self._loader = self._loader or self.to_numpy()
        return self._loader._loop_apart()

    def slice(self, start: int | None = None, stop: int | None = None) -> Dataset:
        """Keeps these rows of the stored order, counted as Python's slices do."""
        start, stop = (None if end is None else whole_number(end, "slice's start and stop") for end in (start, stop))
        return self._each("slice", lambda source: replace(source, selection=source.selection.sliced(start, stop)))

    def filter(self, expression: pc.Expression) -> Dataset:
        """Keeps the rows for which a `pyarrow.compute` expression is true.

        It sees the stored values of any column, selected or not. To keep `len()` exact, its columns are
        [read once beforehand](sequences.md#what-is-read-beforehand). A date or a time may be
        [given as text](types.md#dates-and-times-in-a-filter), as in `pc.field("day") >= "2024-03-01"`.
        """
        if not isinstance(expression, pc.Expression):
            raise UsageError(
                'filter takes a pyarrow.compute expression, such as pc.field("label") > 0, '
                f"not {type(expression).__name__}."
            )

        def narrow(source: Source) -> Source:
            selection = source.selection.filtered(expression)
            for name in set(source.selection.columns_of(expression)) & {*source.fills, *source.codecs}:
                raise UsageError(
                    f"A filter sees stored values, so it cannot follow fill_nulls or decode of {name!r}. Put it first."
                )
            return replace(source, selection=selection)

        return self._each("filter", narrow)

    def random_split(self, fractions: Sequence[float], *, by: str | None = None, seed: int = 0) -> list[Dataset]:
        """[Splits the rows at random](splitting.md) into datasets that hold each row once between them.

        Each part keeps the stored order, and can be sliced, filtered and split again.

        Args:
            fractions: The parts' shares, which add up to 1. Without `by`, sizes are exact: rounded down, with the rest
                going to the first parts. Numbers of rows that add up to `num_rows` will then do too.
            by: A column, selected or not. Rows with one value stay together, and so do those with a null or NaN. A
                value's part depends only on it, the fractions and the seed, so it holds as the table grows. The
                fractions are then shares of the values, and hold on average.
            seed: Decides the parts. Every rank needs the same one.
        """
        check_chain(self._recipe, "random_split")
        parts = split(self._recipe.sources[0], fractions, by, whole_number(seed, "seed"), lambda: self.num_rows)
        return [Dataset(replace(self._recipe, sources=(part,))) for part in parts]

    def value_counts(self, column: str) -> dict[Any, int]:
        """How many rows have each value of a column, selected or not. The counts are over all ranks, and are cached.

        The most common value comes first, and ties in ascending order. In a column of lists, each item counts. Nulls
        count under `None`, unless `fill_nulls` has replaced them, and NaN under `math.nan`.
        """
        check_stored_rows(self._recipe, "value_counts", ("pack", "window", "balance", "map"))
        return counted_values(self._recipe.sources[0], column, self._recipe.threads)

    def rows(self, indices: ArrayLike) -> Batch:
        """One NumPy batch of these rows of the stored order, decoded and mapped. Only they are read.

        Rows are counted after `slice`, `filter`, `random_split`, `pack` and `window`. The verbs that order and batch
        them, such as `balance`, `shuffle` and `shard`, play no part.

        Args:
            indices: As NumPy takes them: in any order, with repeats, and negative from the end; or a mask or a slice.
                One that is out of range raises `IndexError`.
        """
        check_stored_rows(self._recipe, "rows")
        return rows_at(self._recipe, indices)

    def pack(
        self, columns: str | Sequence[str], length: int, *, separator: Any = None, whole: bool = False, value: Any = 0
    ) -> Dataset:
        """Joins documents into [rows of one length](sequences.md#pack-documents). No item is lost or repeated.

        A batch has each of `columns` as `[rows, length]`, and no other stored column. Beside them are two of int64,
        which are 0 in padding: `position_ids`, from 0 in each piece of a document, and `segment_ids`, from 1 in each
        row.

        Args:
            columns: A column of lists, or several whose rows have equal lengths. A null counts as an empty list.
            length: The items in a row.
            separator: An item to append to each document that has any. A dict gives one for each column.
            whole: By default, documents are joined in stored order and cut every `length`, so only the last row is
                padded. With `True`, a document that fits a row is never cut, a longer one is cut into pieces that fit,
                and the pieces of neighbouring documents are fitted together.
            value: What to pad with. A dict gives one for some columns, and the others get 0.
        """
        names, length = column_names(columns, "pack's columns"), whole_number(length, "pack's length", 1, _MAX_LENGTH)
        if whole not in (True, False):
            raise UsageError(f"whole must be True or False, not {whole!r}.")
        return self._each("pack", lambda source: packed(source, names, length, separator, whole, value))

    def window(self, size: int, *, stride: int = 1, by: str | Sequence[str] | None = None) -> Dataset:
        """Makes each row a [window of neighbouring rows](sequences.md#cut-windows), across row groups and files.

        Every column gains a dimension: `[rows, size, ...]`. Nulls are filled and codecs run as for single rows.

        Args:
            size: The rows in a window. Only full windows count.
            stride: The rows from one window's start to the next.
            by: A column, or several, selected or not. No window crosses a change in it, and each run of equal values
                starts its own windows. A null equals a null.
        """
        size, stride = whole_number(size, "window's size", 1, _MAX_LENGTH), whole_number(stride, "stride", 1, 1 << 40)
        names = () if by is None else column_names(by, "window's by")
        return self._each("window", lambda source: windowed(source, size, stride, names))

    def balance(self, column: str, weights: Mapping[Any, float] | None = None) -> Dataset:
        """Gives each value of a column [its share of every epoch](shuffling.md#balance-classes). It needs `shuffle`.

        An epoch still has `num_rows` rows. Rare rows repeat, and common ones take turns over the epochs.

        Args:
            column: A column of up to 65,535 different values, selected or not. A null counts as a value, `None`.
            weights: A number for each value, of which 0 leaves it out. By default, all are equal.
        """
        return self._each("balance", lambda source: balanced(source, column, weights))

    def shuffle(self, seed: int = 0, *, memory: int | str | None = None) -> Dataset:
        """Gives each epoch a [new order](shuffling.md). A second `shuffle` replaces the first.

        Args:
            seed: Decides the orders. Every rank needs the same one.
            memory: The size of the rows that are held for mixing. The default is 640 MiB for the whole rank, which its
                lanes and the sources of a mix share. A size that you give counts for each lane that a rank holds,
                normally one, and for the source that it is given to.
        """
        seed, size = whole_number(seed, "seed"), None if memory is None else parse_size(memory, "memory")
        return self._each("shuffle", lambda source: replace(source, seed=seed, memory=size))

    def shard(self, rank: int | None = None, world_size: int | None = None, *, lanes: int | None = None) -> Dataset:
        """Keeps one rank's part of each step.

        Args:
            rank: Counted from 0. By default, [the framework or launcher](distributed.md#finding-the-rank) tells it.
            world_size: The number of ranks. Give it with `rank`, or give neither.
            lanes: The number of [lanes](distributed.md#changing-the-number-of-ranks), on which the order depends. By
                default, that of a loaded state, or else the number of ranks.
        """
        if (rank is None) != (world_size is None):
            raise UsageError("shard takes both rank and world_size, or neither.")
        if rank is None:
            job = find_job()
        else:
            size = whole_number(world_size, "world_size", 1, MAX_LANES)
            job = Job(whole_number(rank, "rank", 0, size - 1), size, Precedence.USER)
        lanes = None if lanes is None else whole_number(lanes, "lanes", 1, MAX_LANES)
        return self._then("shard", shard=Shard(job, lanes))

    def bucket(self, by: str, *, pool: int = 64) -> Dataset:
        """Gives each step [rows of like length](sequences.md#batch-by-length), so that little padding is needed.

        Each row still comes once, and `len()` is unchanged.

        Args:
            by: A selected column. A list counts its items, text its bytes, a whole number its value, and a null as 0.
            pool: The steps whose rows are sorted at a time. They then come in random order. Their rows stay in memory
                meanwhile, even if that is more than a shuffle's `memory`.
        """
        if not isinstance(by, str):
            raise UsageError(f"bucket takes the name of one column, not {by!r}.")
        bucketed = self._then("bucket", bucket=Bucket(by, whole_number(pool, "pool", 1, _MAX_LENGTH)))
        for source in self._recipe.sources:
            check_bucket(source, by)
        return bucketed

    def batch(self, n: int, *, remainder: Remainder = "keep") -> Dataset:
        """Gives each rank `n` rows a step. Every dataset needs it.

        Args:
            n: The rows in one rank's batch.
            remainder: What becomes of a short [last step](distributed.md#the-last-step). `"drop"` leaves it out.
                `"pad"` fills it with copies, and gives every batch a boolean `_valid` that is false for them.
        """
        if remainder not in get_args(Remainder):
            raise UsageError(f'remainder must be "keep", "drop" or "pad", not {remainder!r}.')
        return self._then("batch", batch=whole_number(n, "The batch size", 1), remainder=remainder)

    def fill_nulls(self, mapping: Mapping[str, Any] | None = None, /, **values: Any) -> Dataset:
        """Replaces [nulls](types.md#nulls) in the named columns, or without arguments in every column, at any depth.

        A value that the type cannot hold is refused. For a list, the value goes to its null items. For a struct, it may
        be a dict by field. The first value given for a column wins, so `fill_nulls(count=-1).fill_nulls()` sets one
        column and then the rest.

        Args:
            mapping: Values by column, for names that are no Python names: `fill_nulls({"a/b": -1})`.
            **values: Values by column.
        """
        named = _merged(mapping, values, "fill_nulls")

        def fill(source: Source) -> Source:
            # The first value given for a column wins: after it, the column has no nulls left.
            fills = {**(named or dict.fromkeys(source.columns)), **source.fills}
            schema = plain_schema(source.schema)
            for name in named:
                source.check_selected(name, "fill_nulls")
                filled_field(schema.field(name), named[name])
            return replace(source, fills=fills)

        return self._each("fill_nulls", fill)

    def decode(self, mapping: Mapping[str, Codecs | None] | None = None, /, **codecs: Codecs | None) -> Dataset:
        """Gives columns a [codec](#codecs) each, or a list of codecs that run in turn. `None` keeps the stored value.

        Codecs work on whole batches, in the loader's threads. A column whose type does not fit its codec is refused
        before the first batch. A value that cannot be decoded raises `DataError` with its file and row, or counts
        against `max_errors`.

        Args:
            mapping: Codecs by column, for names that are no Python names: `decode({"image/encoded": xl.Image()})`.
            **codecs: Codecs by column.
        """
        given = _merged(mapping, codecs, "decode")
        named = {name: None if each is None else as_codec(each, name) for name, each in given.items()}

        def add(source: Source) -> Source:
            for name in named:
                source.check_selected(name, "decode")
                if source.codecs.get(name) is not None:
                    raise UsageError(f"Column {name!r} is decoded already. Give it one list of codecs.")
            return replace(source, codecs={**source.codecs, **named})

        return self._each("decode", add)

    def map(
        self, fn: Callable[..., Mapping[str, Any]], *, processes: int | None = None, thread_safe: bool = False
    ) -> Dataset:
        """Applies a function to each batch, wherever `batch` stands in the chain.

        **It runs on several threads at once**, ahead of the loop and in no fixed order. The batches still arrive in
        order, and an exception is raised in your loop. If `fn` writes to state that outlasts a call, holds
        state that cannot be watched, such as a file or a tokenizer, or returns memory that it keeps,
        [its calls take turns](tables.md#maps-that-keep-state). No call may wait for another.

        `_valid` follows the rows. If the result has as many rows as before, and no mask or the one that it was given,
        the real rows are marked wherever `fn` has put them. To find them, `fn` is called a second time on a batch that
        has stand-ins, with the real rows alone. If they cannot be followed, the loop raises: return the mask in the new
        order. A function that changes the number of rows must leave out those where `_valid` is false, or return a mask
        of its own.

        Args:
            fn: Takes a dict of [NumPy values](types.md), and returns a dict of
                [arrays, tensors or lists](types.md#what-a-map-returns), or a tokenizer's output. It may write to its
                input, add and drop columns, and change the number of rows. A parameter named `rng` gets a
                `numpy.random.Generator`, seeded by the shuffle's seed, the epoch, the step and the rank. So a run that
                resumes with the same ranks and batch size draws the same numbers.
            processes: Runs `fn` in this many other processes, which last until the loader is closed or dropped. It is
                sent by cloudpickle, and the script needs no `__main__` guard.
            thread_safe: Promises that calls may overlap, whatever state `fn` holds or writes to. They still take turns
                if it returns memory that it keeps.
        """
        if not callable(fn):
            raise UsageError(f"map takes a function from a batch to a batch, not {type(fn).__name__}.")
        try:
            wants_rng = "rng" in inspect.signature(fn).parameters
        except ValueError:  # Some built-in callables have no signature.
            wants_rng = False
        step = Map(fn, wants_rng, 0 if processes is None else whole_number(processes, "processes", 0), thread_safe)
        if mix := self._recipe.mix:
            return self._then("map", mix=replace(mix, maps=(*mix.maps, step)))
        mapped = self._each("map", lambda source: replace(source, maps=(*source.maps, step)))
        return mapped._then("map", maps_after_batch=self._recipe.batch is not None)

    def repeat(self, epochs: int | None = None) -> Dataset:
        """Makes one pass cover several epochs, or go on without end. A batch never spans two."""
        count, before = None if epochs is None else whole_number(epochs, "epochs", 1), self._recipe.repeat
        if self._recipe.mix and count is not None:
            raise UsageError("A mix is endless and has no epochs to repeat. Use .take(steps) to end it.")
        return self._then("repeat", repeat=None if count is None or before is None else count * before)

    def take(self, steps: int) -> Dataset:
        """Ends a pass after `steps` batches. It must follow `batch`; for the first rows, use `slice`.

        The next pass starts the next epoch, or on an endless dataset goes on from there.
        """
        steps, before = whole_number(steps, "steps", 0), self._recipe.take
        if saved_state := self._recipe.saved_state:
            saved_state = replace(saved_state, point=replace(saved_state.point, steps_in_pass=0))
        return self._then("take", take=steps if before is None else min(steps, before), saved_state=saved_state)

    def cache(self, folder: str | os.PathLike[str] | None = None, *, limit: int | str | None = None) -> Dataset:
        """Keeps the bytes that are fetched from remote files in [the disk cache](storage.md#the-disk-cache).

        Args:
            folder: By default `XLOADER_CACHE`, or else `xloader` in `XDG_CACHE_HOME` or `~/.cache`.
            limit: The cache's size. By default, half of the room that the disk has for it.
        """
        if isinstance(folder, str) and "://" in folder:
            raise UsageError("cache takes a folder on this machine's disk, not a URL. Leave it out for the default.")
        settings = CacheSettings(
            None if folder is None else os.path.abspath(os.path.expanduser(folder)),
            None if limit is None else parse_size(limit, "limit"),
        )
        return self._each("cache", lambda source: replace(source, cache=settings))

    def synthetic(self) -> Dataset:
        """Gives copies of the first batch in place of all batches, to time a model without its input."""
        return self._then("synthetic", synthetic=True)

    def options(
        self, *, threads: int | None = None, prefetch: int | str | None = None, verify: bool | None = None
    ) -> Dataset:
        """Sets how the work is done, which never changes the order. `None` keeps a setting as it is.

        Args:
            threads: The most threads that read, decode and map at once. One that waits for the network does not count.
                By default, this rank's [share of the cores](tuning.md#threads).
            prefetch: The most that is made ahead of the loop: a number of batches, or a size as text, by default
                `"128MiB"`. A size counts batches as they are after decoding and maps, on a device too, and one that is
                not made yet as the largest of the latest. Within it, at most two batches are made ahead for each
                thread, where small ones count as one up to 4 MiB: 8 with 16 columns or `window`, and 16 with `pack`.
                Two batches are always under way, however large.
            verify: Whether checksums are verified, as they are by default. `False` skips those of Parquet pages, the
                check of their headers, and those of TFRecord payloads, but not of their lengths.
        """
        recipe = self._recipe
        if isinstance(prefetch, str):
            recipe = replace(recipe, prefetch=None, prefetch_bytes=parse_size(prefetch, "prefetch"))
        elif prefetch is not None:
            recipe = replace(recipe, prefetch=whole_number(prefetch, "prefetch", 0), prefetch_bytes=None)
        if verify not in (None, True, False):
            raise UsageError(f"verify must be True or False, not {verify!r}.")
        return self._then(
            "options",
            threads=recipe.threads if threads is None else whole_number(threads, "threads", 1),
            prefetch=recipe.prefetch,
            prefetch_bytes=recipe.prefetch_bytes,
            sources=tuple(source if verify is None else replace(source, verify=verify) for source in recipe.sources),
        )

    def state_after(self, steps: int) -> dict[str, Any]:
        """The state after `steps` batches from this dataset's start, across epochs. It reads no rows."""
        schedule = schedule_for(self._recipe, placement_of(self._recipe))
        point = schedule.after(start_of(self._recipe, schedule), whole_number(steps, "steps", 0))
        return state_at(self._recipe, schedule, point, shuffles_for(self._recipe))

    def resume(self, state: Mapping[str, Any]) -> Dataset:
        """The dataset that starts at a state, from `state_after` or a loader's `state_dict`.

        A state records how much of a `take` is done, and the first pass finishes it. A `take` that is written after
        `resume` counts from there. A table is read at [the state's snapshot](lakehouse.md#resume).

        Raises:
            StateError: The state is for other files, other rows or another seed, or from a newer format. For a table
                that has grown, see `allow_new_files`.
        """
        recipe, saved_state = resumed(self._recipe, state)
        return Dataset(recipe)._then("resume", saved_state=saved_state)

    def allow_new_files(self, *, skip_rest: bool = False) -> Dataset:
        """Lets a state from an epoch's end hold though [the table has grown](folders.md#a-table-that-grows).

        The next epoch then has the rows of today's files. It applies to `resume`, to every loader's `load_state_dict`
        and so to trainers' checkpoints. While the files stay the same, it changes nothing.

        Args:
            skip_rest: Also accepts a state from amid an epoch, whose other rows are given up: the run goes on with the
                next epoch. A mix has no epoch's end, so it needs this, and its sources then start new epochs.
        """
        if skip_rest not in (True, False):
            raise UsageError(f"skip_rest must be True or False, not {skip_rest!r}.")
        return self._each(
            "allow_new_files", lambda source: replace(source, allows_new_files=True, skips_rest=skip_rest)
        )

    def to_numpy(self) -> Loader[Batch]:
        """A loader of dicts of NumPy arrays."""
        return numpy_loader(self._recipe)

    def to_arrow(self) -> Loader[pa.RecordBatch]:
        """A loader of record batches, with their nulls and [Arrow types](types.md#arrow)."""
        return arrow_loader(self._recipe)

    def to_torch(
        self,
        *,
        label: Names | None = None,
        weight: Names | None = None,
        pin_memory: bool = False,
        device: torch.device | str | int | None = None,
    ) -> TorchLoader:
        """A `torch.utils.data.DataLoader` of dicts of tensors, which also has the methods of `Loader`.

        Args:
            label: Makes a batch `(features, label)`, where `features` is a dict of the other columns. One name gives
                that column, and a list of names a dict.
            weight: With `label`, makes a batch `(features, label, weight)`.
            pin_memory: Puts batches in pinned memory, which torch's host allocator reuses. Without a CUDA or XPU device
                it does nothing.
            device: Moves the tensors there, nested ones too. For CUDA and XPU, they are pinned and copied ahead on a
                side stream. A batch is complete when you get it, and safe to use on the stream that is current then.
                Without an index, the device is the one that is current when the loop starts. One that is not there is
                refused at once. For any other device, `Tensor.to` moves a batch as you take it, since MPS cannot be
                used from two threads.
        """
        from xloader.facades.torch import torch_loader

        return torch_loader(self._recipe, Targets.of(label, weight), pin_memory, device)

    def to_tf(
        self,
        *,
        label: Names | None = None,
        weight: Names | None = None,
        epoch: int | None = None,
        spec: Mapping[str, Any] | None = None,
    ) -> tf.data.Dataset:
        """A `tf.data.Dataset` of dicts of tensors, with its `element_spec` and cardinality.

        So that Ctrl-C ends a loop that waits for a batch, it takes Python's `signal.set_wakeup_fd`, unless something
        else has it.

        Args:
            label: As for `to_torch`.
            weight: As for `to_torch`.
            epoch: The epoch of the first pass.
            spec: A `tf.TensorSpec` or `tf.RaggedTensorSpec` for each column that a `map` returns. Without it, the map
                is run on a few batches, and the dimensions that did not vary are kept. A later batch of another form is
                an error.
        """
        from xloader.facades.tensorflow import tf_dataset

        return tf_dataset(self._recipe, Targets.of(label, weight), epoch, None if spec is None else dict(spec))

    def to_jax(
        self,
        *,
        label: Names | None = None,
        weight: Names | None = None,
        sharding: jax.sharding.Sharding | jax.Device | None = None,
    ) -> Loader[Any]:
        """A loader of dicts of `jax.Array`s, which are sent to their devices ahead of the loop.

        A column that [JAX cannot hold](jax.md#types) is refused, as is a number that its 32 bits would spoil.

        Args:
            label: As for `to_torch`.
            weight: As for `to_torch`.
            sharding: A `NamedSharding` or a device, for all columns. Over [several processes](jax.md#many-processes),
                the ranks' batches form one global array. Without it, batches go to JAX's default device.
        """
        from xloader.facades.jax import JaxLoader

        return JaxLoader(self._recipe, Targets.of(label, weight), sharding)

    def _then(self, verb: str, **changes: Any) -> Dataset:
        check_chain(self._recipe, verb)
        return Dataset(replace(self._recipe, **changes))

    def _each(self, verb: str, change: Callable[[Source], Source]) -> Dataset:
        check_chain(self._recipe, verb)
        return Dataset(replace(self._recipe, sources=tuple(map(change, self._recipe.sources))))


def _merged(mapping: Mapping[str, Any] | None, named: dict[str, Any], verb: str) -> dict[str, Any]:
    # `mapping` is positional, so that a column may have that name; a dict under that keyword is still the mapping.
    if mapping is None and isinstance(named.get("mapping"), Mapping):
        mapping = named.pop("mapping")
    if mapping is not None and not isinstance(mapping, Mapping):
        raise UsageError(f"{verb} takes its values by column, as in {verb}(name=value) or a dict, not {mapping!r}.")
    return {**(mapping or {}), **named}
