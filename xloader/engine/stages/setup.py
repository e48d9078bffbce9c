"""Sets up the stages of a recipe, once for each loader, and refuses at once what they could not do."""

import os

import numpy as np

from xloader.columns.values import DenseSpec, Spec, innermost, leaves
from xloader.engine.read.space import ShuffleSpace
from xloader.engine.recipe import VALID, Recipe
from xloader.engine.stages.gather import Gathered
from xloader.engine.stages.map import Mapper
from xloader.engine.stages.merge import check_sources_agree
from xloader.engine.stages.source import SourceStages
from xloader.errors import SchemaError
from xloader.utils.properties import cached_property


class Stages:
    """The stages of all of a recipe's sources, and what they keep from pass to pass.

    With `keep_arrow`, columns stay Arrow arrays unless a map needs them in NumPy. With `text_as_bytes`, text may
    come as `bytes` unless a later stage works on the batch.
    """

    def __init__(self, recipe: Recipe, keep_arrow: bool, text_as_bytes: bool) -> None:
        self.recipe = recipe
        keep_arrow = keep_arrow and not recipe.maps
        text_as_bytes = text_as_bytes and not (recipe.maps or recipe.mix)
        self.sources = [SourceStages(recipe, index, keep_arrow, text_as_bytes) for index in range(len(recipe.sources))]
        decoders = [source.decoder for source in self.sources]
        if recipe.marks_valid and any(VALID in (*decoder.specs, *decoder.schema.names) for decoder in decoders):
            raise SchemaError(
                f"The data has a column {VALID!r}, which batches need for their mask. Leave it out of columns=."
            )
        if recipe.mix and not any(source.maps for source in recipe.sources):
            check_sources_agree([(index, decoder.forms) for index, decoder in enumerate(decoders)])
            kinds = [decoder.text_kinds for decoder in decoders]
            for name in dict.fromkeys(name for own in kinds for name in own):
                check_sources_agree([(index, {name: own[name]}) for index, own in enumerate(kinds) if name in own])
        self.mix_mapper = Mapper(recipe.mix.maps, ("mix", recipe.mix.seed)) if recipe.mix else Mapper((), ())
        self.mappers = [*(source.mapper for source in self.sources), self.mix_mapper]
        self.processes = sum(step.processes for step in recipe.maps)
        self.decoded = [innermost(spec) for decoder in decoders for spec in leaves(decoder.decoded_specs)]
        self.has_fixed_shapes = not any(decoder.varying for decoder in decoders)
        self._space: ShuffleSpace | None = None

    @property
    def specs(self) -> dict[str, Spec]:
        """The form of a batch before any map."""
        mask: dict[str, Spec] = {VALID: DenseSpec(np.dtype(np.bool_))} if self.recipe.marks_valid else {}
        return self.sources[0].decoder.specs | mask

    @cached_property
    def reseeds(self) -> bool:
        """Whether a map on our threads seeds a generator, from which the training loop may draw."""
        return any(guard.reseeds() for mapper in self.mappers for guard in mapper.guards)

    def expect_loop(self) -> None:
        for guard in (guard for mapper in self.mappers for guard in mapper.guards):
            guard.expect_loop()

    def decodes_together(self, gathered: Gathered) -> bool:
        """Whether the steps in `gathered` can be decoded as one. The gather may have padded each of them already."""
        return self.has_fixed_shapes or (
            not self.recipe.mix and self.sources[0].decoder.varying <= gathered.finished.keys()
        )

    def shuffle_space(self) -> ShuffleSpace:
        if self._space is None or self._space.process != os.getpid():
            self._space = ShuffleSpace(self.recipe)
        return self._space

    def close(self) -> None:
        self._space = None
        for mapper in self.mappers:
            mapper.close()
