"""What a `Dataset` has been told. Plain values, which the engine reads."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import cloudpickle
import pyarrow as pa

from xloader.codecs import Codec
from xloader.codecs.chained import chain, final_pad, keeps_items, links_of
from xloader.errors import SchemaError, unknown_column
from xloader.layouts import Layout
from xloader.plan.sharding import Remainder
from xloader.plan.state import Fingerprint, NewFiles, SavedState
from xloader.rows.balance import Balanced
from xloader.rows.base import RowSet
from xloader.rows.regrouped import Regrouped
from xloader.rows.selection import Selection
from xloader.rows.window import SlidingWindows
from xloader.runtime.jobs import Job
from xloader.storage.context import CacheSettings, ReadContext
from xloader.utils.properties import cached_property

VALID = "_valid"


@dataclass(frozen=True)
class Map:
    """A user's function on batches."""

    function: Callable[..., Mapping[str, Any]]
    wants_rng: bool
    processes: int = 0
    is_thread_safe: bool = False

    @property
    def name(self) -> str:
        return f"map({getattr(self.function, '__name__', type(self.function).__name__)})"

    def __reduce__(self) -> tuple[Any, ...]:
        # By value where need be, so that a dataset with a lambda pickles too.
        return _unpickle_map, (cloudpickle.dumps(self.function), self.wants_rng, self.processes, self.is_thread_safe)


def _unpickle_map(function: bytes, *fields: Any) -> Map:
    return Map(cloudpickle.loads(function), *fields)


@dataclass(frozen=True)
class Source:
    """One set of files, with the verbs that it keeps to itself in a mix. No seed means no shuffle."""

    layout: Layout
    columns: tuple[str, ...]
    selection: Selection
    max_errors: int = 0
    seed: int | None = None
    memory: int | None = None
    fills: Mapping[str, Any] = field(default_factory=dict)
    codecs: Mapping[str, Codec | None] = field(default_factory=dict)
    maps: tuple[Map, ...] = ()
    verify: bool = True
    cache: CacheSettings | None = None
    regrouped: Regrouped | None = None
    balanced: Balanced | None = None
    allows_new_files: bool = False
    skips_rest: bool = False

    @property
    def row_set(self) -> RowSet:
        """The rows that are shuffled and batched: those selected, or what a verb has made of them."""
        return self.regrouped or self.balanced or self.selection

    @property
    def window_size(self) -> int | None:
        return self.regrouped.size if isinstance(self.regrouped, SlidingWindows) else None

    @property
    def is_packed(self) -> bool:
        return bool(self.regrouped and not self.window_size)

    @property
    def facts(self) -> dict[str, Any]:
        """What a state records of it."""
        snapshot = {} if self.layout.snapshot is None else {"snapshot": self.layout.snapshot}
        return {"seed": self.seed, **snapshot, **self.row_set.facts}

    @cached_property
    def _selected(self) -> frozenset[str]:
        return frozenset(self.columns)

    def check_selected(self, name: str, verb: str) -> None:
        if name in self._selected:
            return
        if name in self.row_set.schema.names:
            raise SchemaError(f"{verb} names {name!r}, which is not selected. Add it to columns=.")
        raise unknown_column(name, self.columns, verb)

    def new_context(self) -> ReadContext:
        return ReadContext(verify=self.verify, max_errors=self.max_errors, cache=self.cache)

    @property
    def schema(self) -> pa.Schema:
        """The selected columns, without the dimension that `window` adds."""
        known = self.row_set.schema
        return pa.schema([known.field(name) for name in self.columns])

    @property
    def decoders(self) -> dict[str, Codec]:
        """The user's codecs over those that the files declare. One that unpacks nothing follows those instead."""
        chosen = {**self.layout.codecs, **self.codecs}
        for name, declared in self.layout.codecs.items():
            if (own := self.codecs.get(name)) and keeps_items(links_of(own)[0]):
                chosen[name] = chain(declared, own)
        return {name: codec for name in self.columns if (codec := chosen.get(name)) is not None}

    @property
    def effective_fills(self) -> dict[str, Any]:
        """`fills`, less those of an Example's padded lists.

        A list of at most one value reads as a scalar, whose null is the empty list. `Pad` takes it back.
        """
        stored = self.row_set
        padded = [name for name, codec in self.decoders.items() if final_pad(codec) and keeps_items(codec)]
        short = () if stored.reader.stores_nulls else {n for n in padded if not stored.schema.field(n).type.num_fields}
        return {name: value for name, value in self.fills.items() if name not in short}


@dataclass(frozen=True)
class Mix:
    """The weights of a mix, as parts of 2**32, and the maps that follow it."""

    shares: tuple[int, ...]
    seed: int
    maps: tuple[Map, ...] = ()


@dataclass(frozen=True)
class Shard:
    """The arguments of `shard()`. A `job` that it found by itself is looked for again at each pass."""

    job: Job | None
    lanes: int | None


@dataclass(frozen=True)
class Bucket:
    """The arguments of `bucket()`."""

    by: str
    pool: int


@dataclass(frozen=True)
class Recipe:
    """All that a `Dataset` has been told. It has one source, unless it is a mix."""

    sources: tuple[Source, ...]
    mix: Mix | None = None
    shard: Shard | None = None
    bucket: Bucket | None = None
    batch: int | None = None
    remainder: Remainder = "keep"
    repeat: int | None = 1
    take: int | None = None
    threads: int | None = None
    prefetch: int | None = None
    prefetch_bytes: int | None = None
    saved_state: SavedState | None = None
    synthetic: bool = False
    maps_after_batch: bool = False

    @property
    def maps(self) -> tuple[Map, ...]:
        return (*(step for each in self.sources for step in each.maps), *(self.mix.maps if self.mix else ()))

    @property
    def is_remote(self) -> bool:
        return any(file.remote for source in self.sources for file in source.layout.reader.files)

    @property
    def is_packed(self) -> bool:
        return any(source.is_packed for source in self.sources)

    @property
    def marks_valid(self) -> bool:
        return self.remainder == "pad" or any(each.max_errors for each in self.sources)

    @property
    def snapshots(self) -> list[Any]:
        return [source.layout.snapshot for source in self.sources]

    @property
    def fingerprint(self) -> Fingerprint:
        sources = tuple(each.facts for each in self.sources)
        mix = {"seed": self.mix.seed, "shares": list(self.mix.shares)} if self.mix else None
        new_files = {
            index: NewFiles(each.skips_rest, each.selection.is_dealt_by_position)
            for index, each in enumerate(self.sources)
            if each.allows_new_files
        }
        return Fingerprint(sources, mix, self.bucket.by if self.bucket else None, new_files)
