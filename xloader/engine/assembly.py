"""Plans the task that makes some steps' batches, from one input or from a mix."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from xloader.codecs import Pad
from xloader.columns import batches
from xloader.engine.gathering import Gathered
from xloader.engine.merging import Merger, align_padding
from xloader.engine.pipeline import Pipeline
from xloader.engine.supply import Supply
from xloader.engine.windows import Part, Window
from xloader.plan.blend import SOURCE_EPOCHS, Blend, source_spans
from xloader.plan.keys import key_for
from xloader.plan.mixings import Mixings
from xloader.plan.steps import Dealer, Share, Span
from xloader.recipe import VALID
from xloader.values import Batch
from xloader.workers import Task, Workers


@dataclass(frozen=True)
class Bundle:
    """The batches of `steps` steps, end to end. `files` gives the file of each row that went into them."""

    columns: Batch
    steps: int
    files: NDArray[np.int32]


class Assembler:
    def __init__(self, pipeline: Pipeline, dealer: Dealer, mixings: Mixings, workers: Workers, threads: int) -> None:
        self._pipeline, self._dealer, self._recipe = pipeline, dealer, pipeline.recipe
        self._supply = Supply(self._recipe, mixings, dealer.world_size, workers, pipeline.shuffle_space())
        self._feeds = [
            self._supply.feed(index, decoder.schema, context, threads)
            for index, (decoder, context) in enumerate(zip(pipeline.decoders, pipeline.contexts, strict=True))
        ]
        inputs, mix = self._recipe.inputs, self._recipe.mix
        self._mixings = mixings
        self._blend = cache(partial(Blend, mix.shares, mix.seed)) if mix else None
        self._merger = Merger()
        self._rows = [source.selection.rows for source in inputs]
        self._first_files = np.cumsum([0, *(len(source.layout.source.files) for source in inputs)]).tolist()
        self._pads = [
            {name: codec for name, codec in source.codecs.items() if isinstance(codec, Pad)} for source in inputs
        ]

    def plan(
        self, epoch: int, position: int, lanes: int, steps: int
    ) -> tuple[list[Task[Window]], Callable[[], list[Bundle]]]:
        """The windows that these steps need, and what to call once they are read."""
        share = self._dealer.share(position, lanes, steps)
        moment = (epoch, position, self._dealer.rank)
        if self._blend is None:
            parts = [part for span in share.spans for part in self._feeds[0].parts(epoch, lanes, span)]
            return _windows(parts), partial(self._from_one, parts, share, steps, moment)
        found: dict[int, list[Part]] = {}
        places: dict[int, list[NDArray[np.int64]]] = {}
        done = 0
        for span in share.spans:
            for index, before, own in self._blend(lanes, self._mixings.cycled_in(epoch)).split(span):
                if not len(own):
                    continue
                places.setdefault(index, []).append(own + done)
                for lap, inner in source_spans(Span(span.lane, before, before + len(own)), lanes, self._rows[index]):
                    found.setdefault(index, []).extend(
                        self._feeds[index].parts(epoch * SOURCE_EPOCHS + lap, lanes, inner)
                    )
            done += span.stop - span.start
        windows = _windows([part for parts in found.values() for part in parts])
        return windows, partial(self._from_mix, found, places, steps, moment)

    def read_ahead(self, rows: float, next_lanes: int) -> None:
        for feed in self._feeds:
            feed.read_ahead(rows, next_lanes)

    def forget_before(self, epoch: int) -> None:
        for feed in self._feeds:
            feed.forget_before(epoch)

    def close(self) -> None:
        self._supply.close()

    def _from_one(self, parts: list[Part], share: Share, steps: int, moment: tuple[int, ...]) -> list[Bundle]:
        gathered = self._pipeline.decoders[0].gatherer.gather(parts, share.valid, share.rows, steps)
        if self._pipeline.decodes_steps_together or self._pads[0].keys() <= gathered.finished.keys():
            return [Bundle(self._map(0, self._decode(0, gathered), moment), steps, gathered.files)]
        return [Bundle(self._map(0, self._decode(0, step), moment), 1, step.files) for step in gathered.split(steps)]

    def _from_mix(
        self,
        found: dict[int, list[Part]],
        places: dict[int, list[NDArray[np.int64]]],
        steps: int,
        moment: tuple[int, ...],
    ) -> list[Bundle]:
        assert self._recipe.mix
        decoded, files, wanted = [], [], []
        for index in sorted(found):
            wanted.append(np.concatenate(places[index]))
            gathered = self._pipeline.decoders[index].gatherer.gather(found[index], len(wanted[-1]), len(wanted[-1]))
            decoded.append((index, self._decode(index, gathered)))
            files.append(np.where(gathered.files < 0, gathered.files, gathered.files + self._first_files[index]))
        align_padding(decoded, self._pads)
        made = [(index, self._map(index, batch, moment)) for index, batch in decoded]
        # Rows that a source's map has packed no longer have a place each, so they follow one another by source.
        is_whole = all(
            not self._recipe.inputs[index].maps or batches.row_count(batch) == len(own)
            for (index, batch), own in zip(made, wanted, strict=True)
        )
        order = np.argsort(np.concatenate(wanted))
        batch = self._merger.merge(made, order if is_whole else None)
        batch = self._pipeline.mappers[-1].apply(batch, key_for("mix", self._recipe.mix.seed, *moment))
        return [Bundle(batch, steps, np.concatenate(files)[order])]

    def _decode(self, index: int, gathered: Gathered) -> Batch:
        batch = self._pipeline.decoders[index].decode(gathered)
        if self._recipe.marks_valid:
            batch[VALID] = pa.array(gathered.files >= 0) if self._pipeline.keeps_arrow else gathered.files >= 0
        return batch

    def _map(self, index: int, batch: Batch, moment: tuple[int, ...]) -> Batch:
        source = self._recipe.inputs[index]
        if source.maps:
            batch = self._pipeline.mappers[index].apply(batch, key_for("input", source.seed or 0, index, *moment))
        return batch


def _windows(parts: list[Part]) -> list[Task[Window]]:
    return list(dict.fromkeys(part.window for part in parts))
