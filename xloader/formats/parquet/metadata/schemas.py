"""One schema for Parquet files that differ."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing

import pyarrow as pa

from xloader.errors import DataError, SchemaError, printable
from xloader.formats.arrow_types import field_paths, with_wide_indices
from xloader.formats.base import SchemaVariant
from xloader.formats.casts import common_type
from xloader.formats.parquet.metadata.footer import Footer
from xloader.formats.parquet.metadata.statistics import fits_float64, holds_only_nulls
from xloader.limits import limits
from xloader.storage import File, map_files
from xloader.storage.filenames import natural_key

Version = tuple[SchemaVariant, pa.Field]
FooterOf = Callable[[File], Footer]

# Of the metadata, only this says what values mean: it names the classes of a label.
_CLASS_NAMES = b"huggingface"


class SchemaVariants:
    """The distinct schemas of some files, each with the files that have it."""

    def __init__(self) -> None:
        self._found: dict[tuple[bytes, bytes | None], SchemaVariant] = {}
        self._last: tuple[pa.Schema, SchemaVariant] | None = None

    def add(self, file: File, schema: pa.Schema) -> None:
        if self._last is None or schema is not self._last[0]:
            key = schema.remove_metadata().serialize().to_pybytes(), (schema.metadata or {}).get(_CLASS_NAMES)
            if key not in self._found:
                _check(file, schema)
            self._last = schema, self._found.setdefault(key, SchemaVariant(schema, []))
        self._last[1].files.append(file)

    @property
    def all(self) -> list[SchemaVariant]:
        return list(self._found.values())


def unify_schemas(
    variants: Sequence[SchemaVariant],
    overrides: pa.Schema | None,
    footer_of: FooterOf,
    other_splits: Sequence[File] = (),
) -> tuple[pa.Schema, dict[str, str]]:
    """Columns in the order that they first appear, and why some of them cannot be read.

    A column whose types have nothing in common takes its type in `overrides`. Where it can, a column takes the type
    that suits `other_splits` too.
    """
    fallbacks = {field.name: field.type for field in overrides or ()}
    own, refusals = _unify(variants, fallbacks, footer_of)
    if others := _sound_variants(other_splits, footer_of):
        # In the same order, whichever split is read.
        everything = sorted([*variants, *others], key=lambda variant: natural_key(variant.files[0].path))
        shared, conflicts = _unify(everything, {}, footer_of)
        kept = conflicts.keys() | fallbacks.keys()
        own = {
            name: own[name] if name in kept or _adds_fields(field.type, own[name].type) else field
            for name, field in shared.items()
            if name in own
        }
    return pa.schema(own.values(), variants[0].schema.metadata), refusals


def _sound_variants(files: Sequence[File], footer_of: FooterOf) -> list[SchemaVariant]:
    """A fault in a split that is not read is no reason to refuse the one that is."""

    def schema_of(file: File) -> pa.Schema | None:
        try:
            _check(file, schema := footer_of(file).schema)
        except (DataError, SchemaError):
            return None
        return schema

    variants = SchemaVariants()
    with closing(map_files(schema_of, files)) as schemas:
        for file, schema in zip(files, schemas, strict=True):
            if schema is not None:
                variants.add(file, schema)
    return variants.all


def _adds_fields(shared: pa.DataType, own: pa.DataType) -> bool:
    return set() < set(field_paths(own)) < set(field_paths(shared))


def _unify(
    variants: Sequence[SchemaVariant], fallbacks: dict[str, pa.DataType], footer_of: FooterOf
) -> tuple[dict[str, pa.Field], dict[str, str]]:
    found: dict[str, list[Version]] = {}
    for variant in variants:
        for field in variant.schema:
            found.setdefault(field.name, []).append((variant, field))

    def in_all(test: Callable[[Footer, str], bool], version: Version) -> bool:
        with closing(map_files(footer_of, version[0].files)) as footers:
            return all(test(footer, version[1].name) for footer in footers)

    is_one_file = len(variants) == len(variants[0].files) == 1
    fields, refusals = {}, {}
    for name, versions in found.items():
        kind = _common(versions)
        if kind is None and (kind := fallbacks.get(name)) is None:
            filled = [version for version in versions if not in_all(holds_only_nulls, version)] or versions[:1]
            kind = _common(filled)
            # pandas turns integers into floats in each file that has a null.
            if kind is None and (kind := _common(filled, checked=True)) is not None:
                kind = kind if all(in_all(fits_float64, version) for version in filled) else None
            if kind is None:
                kind, refusals[name] = filled[0][1].type, _conflict(name, filled)
        # Each file numbers its own categories, and a batch may hold those of many.
        field = versions[0][1].with_type(kind if is_one_file else with_wide_indices(kind))
        fields[name] = field.with_nullable(len(versions) < len(variants) or any(one.nullable for _, one in versions))
    return fields, refusals


def _common(versions: Sequence[Version], *, checked: bool = False) -> pa.DataType | None:
    kind = versions[0][1].type
    for _, field in versions[1:]:
        if (kind := common_type(kind, field.type, checked=checked)) is None:
            break
    return kind


def _conflict(name: str, versions: Sequence[Version]) -> str:
    place = next(place for place in range(len(versions)) if _common(versions[: place + 1]) is None)
    variant, field = versions[place]
    rivals = (version for version in versions[:place] if common_type(version[1].type, field.type) is None)
    other_variant, other = next(rivals, versions[0])
    return (
        f"Column {name!r} is {printable(other.type)} in {other_variant.files[0].url} but {printable(field.type)} in "
        f"{variant.files[0].url}, and no type holds their values without loss. Leave it out with columns=, open the "
        f"files apart, or choose the type to convert to: schema=pa.schema({{{name!r}: ...}})."
    )


def _check(file: File, schema: pa.Schema) -> None:
    for name, count in Counter(schema.names).items():
        if count > 1:
            raise SchemaError(f"{file.url} has {count} columns named {name!r}. Write it again with distinct names.")
    level, depth = [kind for kind in schema.types if kind.num_fields], 0
    while level:
        if (depth := depth + 1) > limits.nesting:
            raise SchemaError(f"{file.url} has a column nested at least {depth} deep, {limits.refusal('nesting')}")
        level = [inner for kind in level for at in range(kind.num_fields) if (inner := kind.field(at).type).num_fields]
