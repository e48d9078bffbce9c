"""Opens a set of TFRecord files: their row counts, and one schema for them all."""

from collections.abc import Iterator, Mapping, Sequence, Set

import pyarrow as pa

from xloader.errors import DataError, PayloadError, SchemaError, did_you_mean
from xloader.formats.base import HEAD_BYTES, FormatReader, OpenOptions, SchemaVariant
from xloader.formats.tfrecord import faults, features
from xloader.formats.tfrecord.catalog import Catalog
from xloader.formats.tfrecord.columns import column_for
from xloader.formats.tfrecord.compression import compression_of
from xloader.formats.tfrecord.features import Trait, Traits
from xloader.formats.tfrecord.outline import Outline
from xloader.formats.tfrecord.reader import TFRecordReader
from xloader.limits import limits
from xloader.storage import File
from xloader.storage.context import ReadContext

_TYPO_SIMILARITY = 0.75  # One wrong letter in four.


def open_tfrecords(files: Sequence[File], options: OpenOptions, parse: bool = True) -> FormatReader:
    """Opens TFRecord files. Without `parse`, the payloads come whole, in a column `record`.

    The options' `schema` overrides the inferred type of each column that it names. With `row_counts` it is the whole
    schema, and the files are not walked.
    """
    context, row_counts = options.context, options.row_counts
    declared = {field.name: field.with_nullable(True) for field in options.schema or ()}
    infers = parse and not (declared and row_counts is not None)
    outlines: Sequence[Outline] | None
    traits: dict[str, Trait] = {}
    refusals: dict[str, str] = {}
    if row_counts is not None and not infers and _can_defer(files, row_counts, context):
        outlines, rows = None, list(row_counts)
    else:
        outlines = Catalog(files, infers).outlines(files, context)
        rows = [outline.rows for outline in outlines]
        for file, found, stated in zip(files, rows, row_counts or (), strict=False):
            if found != stated:
                context.tolerate(faults.miscount(file, stated, "more" if found > stated else "fewer"), file.url)
        if infers:
            traits = _infer(files, outlines, bool(declared))
            others = []
            if traits.keys() - declared.keys():
                others = [features.merge(_traits_in(split, context)) for split in options.other_splits]
                traits = features.by_name(features.widen(tuple(traits.values()), others))
            absent = declared.keys() - traits.keys() - {name for split in others for name in features.by_name(split)}
            _refuse_mistyped(absent, traits.keys() - declared.keys(), files)
            mixed = [name for name, trait in traits.items() if len(trait.kind_names) > 1 and name not in declared]
            refusals = {name: _mixed_kinds(name, traits[name], files, outlines) for name in mixed}

    if parse:
        fields = {name: pa.field(name, trait.arrow_type()) for name, trait in traits.items()} | declared
    else:
        fields = {"record": declared.get("record", pa.field("record", pa.binary()))}
        if fields["record"].type not in (pa.binary(), pa.large_binary()):
            raise SchemaError(f"With format=\"records\", 'record' is binary, not {fields['record'].type}.")
    columns = {
        name: column_for(field, *(traits[name][:2] if name in traits else (name.encode(), None)))
        for name, field in fields.items()
    }
    whole = pa.schema(fields[name] for name in sorted(fields))
    reader = TFRecordReader(parse, files, whole, columns, refusals, outlines, rows)
    if traits and outlines:
        reader.variants = _variants(files, outlines, traits)
    return reader


def _traits_in(files: Sequence[File], context: ReadContext) -> Iterator[Traits]:
    """A fault in a split that is not read is no reason to refuse the one that is."""
    try:
        outlines = Catalog(files, parse=True).outlines(files, ReadContext(cache=context.cache))
    except DataError:
        for part in (files[:half], files[half:]) if (half := len(files) // 2) else ():
            yield from _traits_in(part, context)
    else:
        yield from (outline.traits for outline in outlines if outline.traits is not None)


def _variants(files: Sequence[File], outlines: Sequence[Outline], traits: Mapping[str, Trait]) -> list[SchemaVariant]:
    by_traits: dict[Traits, list[File]] = {}
    for file, outline in zip(files, outlines, strict=True):
        if outline.traits is not None:
            by_traits.setdefault(outline.traits, []).append(file)
    names = {trait[:2]: name for name, trait in traits.items()}
    return [
        SchemaVariant(pa.schema((names[trait[:2]], trait.arrow_type()) for trait in own), alike)
        for own, alike in by_traits.items()
    ]


def _can_defer(files: Sequence[File], row_counts: Sequence[int], context: ReadContext) -> bool:
    """Not if a count is plainly wrong, or the files are compressed: only a walk tells how large their rows are."""
    pairs = zip(files, row_counts, strict=True)
    if not all(0 < 16 * rows <= file.size or rows == file.size == 0 for file, rows in pairs):
        return False
    first = next((file for file in files if file.size), None)
    return first is not None and compression_of(first.read(context, 0, HEAD_BYTES)) == "none"


def _infer(files: Sequence[File], outlines: Sequence[Outline], has_schema: bool) -> dict[str, Trait]:
    traits = features.merge(outline.traits for outline in outlines if outline.traits is not None)
    if len(traits) > limits.features:
        raise DataError(
            f"{files[0].url} and the files with it have {len(traits):,} distinct features, {limits.refusal('features')}"
        )
    if has_schema or any(trait.has_kind for trait in traits):
        return features.by_name(traits)
    for file, outline in zip(files, outlines, strict=True):
        if outline.flaw:
            raise outline.flaw
        if outline.rows:
            raise PayloadError(
                f"No record of {file.url} has a feature with values, so they seem not to be tf.train.Example or "
                f"SequenceExample. {faults.USE_RECORDS} If they are, name the columns with schema=."
            )
    return {}


def _refuse_mistyped(absent: Set[str], undeclared: Set[str], files: Sequence[File]) -> None:
    """Files may lack a declared feature. But if they have one of nearly its name, that one would keep its old type."""
    for name in sorted(absent):
        if hint := did_you_mean(name, sorted(undeclared), _TYPO_SIMILARITY):
            raise SchemaError(
                f"schema= names {name!r}, which no record of {files[0].url} or the files with it has.{hint} "
                f"If {name!r} is meant, and is to be all null, name both in schema=."
            )


def _mixed_kinds(name: str, merged: Trait, files: Sequence[File], outlines: Sequence[Outline]) -> str:
    first_with: dict[str, str] = {}
    for file, outline in zip(files, outlines, strict=True):
        for trait in outline.traits or ():
            if trait[:2] == merged[:2]:
                first_with = dict.fromkeys(trait.kind_names, file.url) | first_with
        if len(first_with) == len(merged.kind_names):
            break
    found = " and ".join(f"{kind} values in {first_with[kind]}" for kind in merged.kind_names)
    remedy = (
        "choose one kind with schema=, and pass max_errors= to go on without the other records"
        if "bytes" in first_with
        else f"read it as floats, as in schema=pa.schema({{{name!r}: pa.float64()}})"
    )
    return f"Feature {name!r} holds {found}. Leave it out with columns=, or {remedy}."
