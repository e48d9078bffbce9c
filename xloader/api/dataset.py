"""`Dataset` and its verbs. Each checks its arguments and returns a new description; none reads a row."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NoReturn, get_args

import pyarrow as pa
import pyarrow.compute as pc

from xloader.api.chaining import check_chain
from xloader.api.reprs import dataset_html, dataset_text
from xloader.codecs import Codec
from xloader.columns.nulls import filled_field
from xloader.columns.plain_types import plain_schema
from xloader.columns.values import Batch
from xloader.engine.loader import Loader
from xloader.engine.planning import count_rows, placement_of, schedule_for, shuffles_for, start_of
from xloader.engine.recipe import Map, Recipe, Shard, Source
from xloader.errors import SchemaError, UsageError, unknown_column
from xloader.facades.arrow import arrow_loader
from xloader.facades.numpy import numpy_loader
from xloader.facades.targets import Names, Targets
from xloader.plan.sharding import Remainder
from xloader.plan.state import MAX_LANES, read_state, write_state
from xloader.runtime.jobs import Job, Precedence
from xloader.runtime.ranks import find_job
from xloader.storage.context import CacheSettings
from xloader.utils.arguments import parse_size, whole_number

if TYPE_CHECKING:
    import tensorflow as tf
    import torch

    from xloader.facades.torch import TorchLoader


class Dataset:
    """An immutable, picklable description of batches. Make one with `xloader.open` or `xloader.mix`.

    Whatever the order of the verbs, the stages run as: slice, filter, shuffle, shard, batch, fill nulls, decode, map,
    repeat, take.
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
        return self._recipe.sources[0].schema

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
        """The batches in one pass on this rank."""
        return len(schedule_for(self._recipe, placement_of(self._recipe)))

    def __getitem__(self, index: object) -> NoReturn:
        raise TypeError(
            "A Dataset gives batches, and cannot be indexed. In place of DataLoader(dataset, batch_size=n), use "
            "dataset.batch(n).to_torch(). For some of its rows, use .slice(start, stop)."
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
        """Keeps the rows for which a `pyarrow.compute` expression on the stored columns is true."""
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

    def shuffle(self, seed: int = 0, *, memory: int | str | None = None) -> Dataset:
        """Gives each epoch a new order. `memory` bounds the rows held for mixing in each lane; by default they take
        640 MiB at most in all.
        """
        seed, size = whole_number(seed, "seed"), None if memory is None else parse_size(memory, "memory")
        return self._each("shuffle", lambda source: replace(source, seed=seed, memory=size))

    def shard(self, rank: int | None = None, world_size: int | None = None, *, lanes: int | None = None) -> Dataset:
        """Keeps one rank's part: by default this process's, as its framework or launcher names it.

        The order depends on `lanes`, which is the world size unless given here or recorded in a state.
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

    def batch(self, n: int, *, remainder: Remainder = "keep") -> Dataset:
        """Gives each rank `n` rows a step. A short last step is kept, dropped, or padded and marked by `_valid`."""
        if remainder not in get_args(Remainder):
            raise UsageError(f'remainder must be "keep", "drop" or "pad", not {remainder!r}.')
        return self._then("batch", batch=whole_number(n, "The batch size", 1), remainder=remainder)

    def fill_nulls(self, mapping: Mapping[str, Any] | None = None, /, **values: Any) -> Dataset:
        """Replaces nulls in the named columns; with no arguments, in all, by 0, `False` and empty text."""
        named = _merged(mapping, values, "fill_nulls")

        def fill(source: Source) -> Source:
            # The first value given for a column wins: after it, the column has no nulls left.
            fills = {**(named or dict.fromkeys(source.columns)), **source.fills}
            schema = plain_schema(source.schema)
            for name in named:
                _check_selected(name, source, "fill_nulls")
                filled_field(schema.field(name), named[name])
            return replace(source, fills=fills)

        return self._each("fill_nulls", fill)

    def decode(self, mapping: Mapping[str, Codec | None] | None = None, /, **codecs: Codec | None) -> Dataset:
        """Gives columns a codec, such as `Image` or `Pad`. `None` keeps what is stored, whatever the files declare."""
        named = _merged(mapping, codecs, "decode")
        for name, codec in named.items():
            if codec is not None and not isinstance(codec, Codec):
                raise UsageError(
                    f"decode takes a codec such as xl.Image(...) or xl.Pad() for {name!r}, or None, not {codec!r}. "
                    "For a function of your own, use map."
                )

        def add(source: Source) -> Source:
            for name in named:
                _check_selected(name, source, "decode")
                if source.codecs.get(name) is not None:
                    raise UsageError(f"Column {name!r} is decoded already. Give each column one codec.")
            return replace(source, codecs={**source.codecs, **named})

        return self._each("decode", add)

    def map(self, fn: Callable[..., Mapping[str, Any]], *, processes: int | None = None) -> Dataset:
        """Applies `fn` to each NumPy batch, on several threads at once. A parameter `rng` gets a seeded generator.

        With `processes`, it runs in that many other processes instead, which pays if it holds the GIL.
        """
        if not callable(fn):
            raise UsageError(f"map takes a function from a batch to a batch, not {type(fn).__name__}.")
        try:
            wants_rng = "rng" in inspect.signature(fn).parameters
        except ValueError:  # Some built-in callables have no signature.
            wants_rng = False
        step = Map(fn, wants_rng, 0 if processes is None else whole_number(processes, "processes", 0))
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
        """Ends a pass after `steps` batches."""
        steps, before = whole_number(steps, "steps", 0), self._recipe.take
        if saved_state := self._recipe.saved_state:
            saved_state = replace(saved_state, point=replace(saved_state.point, steps_in_pass=0))
        return self._then("take", take=steps if before is None else min(steps, before), saved_state=saved_state)

    def cache(self, folder: str | os.PathLike[str] | None = None, *, limit: int | str | None = None) -> Dataset:
        """Keeps remote bytes on local disk, `limit` at most."""
        if isinstance(folder, str) and "://" in folder:
            raise UsageError("cache takes a folder on this machine's disk, not a URL. Leave it out for the default.")
        settings = CacheSettings(
            None if folder is None else os.path.abspath(os.path.expanduser(folder)),
            None if limit is None else parse_size(limit, "limit"),
        )
        return self._each("cache", lambda source: replace(source, cache=settings))

    def synthetic(self) -> Dataset:
        """Gives the first batch again and again, to find how fast a model runs when input costs nothing."""
        return self._then("synthetic", synthetic=True)

    def options(
        self, *, threads: int | None = None, prefetch: int | str | None = None, verify: bool | None = None
    ) -> Dataset:
        """Sets the threads that work, what is made ahead, and whether checksums are verified. `None` keeps each.

        `prefetch` is a number of batches, or a size such as "512MiB".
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
        """The state that a loader has after handing over `steps` batches from this dataset's start, across epochs."""
        schedule = schedule_for(self._recipe, placement_of(self._recipe))
        point = schedule.after(start_of(self._recipe, schedule), whole_number(steps, "steps", 0))
        return write_state(self._recipe.fingerprint, point, shuffles_for(self._recipe))

    def resume(self, state: Mapping[str, Any]) -> Dataset:
        """The dataset that starts at `state`. It finishes a `take` that came before; a later one counts from there."""
        count_rows(self._recipe)
        return self._then("resume", saved_state=read_state(self._recipe.fingerprint, state))

    def to_numpy(self) -> Loader[Batch]:
        """A loader of dicts of NumPy arrays."""
        return numpy_loader(self._recipe)

    def to_arrow(self) -> Loader[pa.RecordBatch]:
        """A loader of record batches, with their nulls and Arrow types."""
        return arrow_loader(self._recipe)

    def to_torch(
        self,
        *,
        label: Names | None = None,
        weight: Names | None = None,
        pin_memory: bool = False,
        device: torch.device | str | int | None = None,
    ) -> TorchLoader:
        """A `DataLoader` of dicts of tensors; with `label`, of `(features, label)`; with `weight` too, of triples."""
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
        """A `tf.data.Dataset`, arranged like `to_torch`, whose first pass is number `epoch`.

        The form of what a map gives is learnt from a few batches, unless `spec` has a `tf.TensorSpec` for each column.
        """
        from xloader.facades.tensorflow import tf_dataset

        return tf_dataset(self._recipe, Targets.of(label, weight), epoch, None if spec is None else dict(spec))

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


def _check_selected(name: str, source: Source, verb: str) -> None:
    if name in source.columns:
        return
    if name in source.layout.reader.schema.names:
        raise SchemaError(f"{verb} names {name!r}, which is not selected. Add it to columns=.")
    raise unknown_column(name, source.columns, verb)
