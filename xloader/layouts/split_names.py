"""The split that each file belongs to, as the names of files and folders tell it."""

import posixpath
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import filterfalse, takewhile
from typing import NamedTuple
from urllib.parse import unquote

from xloader.layouts.partitions import is_partition
from xloader.layouts.split_abbreviations import with_abbreviations
from xloader.layouts.split_words import (
    ALL_WORDS,
    ANY_WORD,
    COMMON_WORD,
    COMMON_WORDS,
    is_training,
    snake_case,
    synonyms_of,
)
from xloader.storage import File

Labels = list[str | None]
Names = Sequence[str]  # A file's folders below the one that was opened, then its own name.

_GLUED_WORD = re.compile("|".join(sorted(COMMON_WORDS, key=len, reverse=True)))
_HUB_SHARD = re.compile(r"(\w+(?:\.\w+)*)-[0-9]{5}-of-[0-9]{5}[^/]*\.parquet")
_EXTENSION = re.compile(r"\.[a-z]+$")
_SEPARATOR = re.compile(r"[-._ ()]")
_IN_A_SET = re.compile(r"[0-9]-of-[0-9]")
_FLAG = re.compile(
    rf"(?:(?:is|in|for)_?)?({'|'.join(ALL_WORDS)})(?:_?(?:set|data|split|flag))?=(true|false|yes|no|0|1)"
)
_SPLIT_KEY = re.compile(r"(?:data|dataset|ml|cv)?_?split(?:_(?:name|type|id))?")
_COUNTER = re.compile(r"(part|shard|chunk|batch|file|c)?[0-9]*")
# After a split's word, these tell its parts apart and do not name another split: letters, hashes and random names.
_PART = re.compile(r".*[0-9].*|a?[a-z]|[a-f]+")
_FILLER = re.compile(r"(data)?(set)?|split|examples|(tf)?rec(ords?)?|parquet|snappy|gz(ip)?|zstd?|zlib")


def splits_by_name(files: Sequence[File], is_from_hub: Callable[[], bool]) -> Labels:
    """The split of each file, or None where its path names none."""
    below = [file.path[len(file.root) :].split("/") if file.root else [file.name] for file in files]
    return with_abbreviations(_first_labelling(below, is_from_hub), below)


def _first_labelling(below: Sequence[Names], is_from_hub: Callable[[], bool]) -> Labels:
    """By the first sort of name that tells splits apart, or else by the first that names one at all."""
    fallback: Labels = [None] * len(below)
    for labels, is_certain in _labellings(below, is_from_hub):
        if len(set(labels)) > 1 or (is_certain and any(labels)):
            return labels
        fallback = fallback if any(fallback) else labels
    return fallback


def _labellings(below: Sequence[Names], is_from_hub: Callable[[], bool]) -> Iterator[tuple[Labels, bool]]:
    """Each way to label the files, best first, and whether it counts even if it gives them all one label."""
    shards: Labels = [match[1] if (match := _HUB_SHARD.fullmatch(names[-1])) else None for names in below]
    stems = set(map(str, shards))
    are_shards = all(shards) and (any(map(COMMON_WORD.match, stems)) or is_from_hub())
    if are_shards and any(map(COMMON_WORD.search, stems)):
        yield shards, False
    text = "/".join({name for names in below for name in names}).lower()
    if not any(word in text for word in (*ALL_WORDS, "split", "hold", "held")):  # As in most tables of many files.
        yield shards if are_shards else [None] * len(below), False
        return
    partitions = _partitions(below)
    of_words = [values for values in partitions.values() if all(synonyms_of(value or "") for value in set(values))]
    yield from ((values, True) for key, values in partitions.items() if key.lower() == "split")
    yield from ((values, False) for key, values in partitions.items() if _SPLIT_KEY.fullmatch(snake_case(key)))
    yield from ((values, False) for values in partitions.values() if any(map(is_training, set(values))))
    yield _by_flags(below), False
    yield _by_words(below), False
    yield from ((values, False) for values in of_words)
    yield from ((values, False) for values in partitions.values() if _fits_and_holds_out(values))
    yield _by_glued_words(below), False
    if are_shards:
        yield shards, False


def _partitions(below: Sequence[Names]) -> dict[str, Labels]:
    found: dict[str, Labels] = {}
    for number, names in enumerate(below):
        for folder in filter(is_partition, names[:-1]):
            key, _, value = folder.partition("=")
            if key not in found:
                found[key] = [None] * len(below)
            found[key][number] = found[key][number] or unquote(value) or None
    return found


def _fits_and_holds_out(values: Labels) -> bool:
    """Whether partitions are like "phase=fit" and "phase=test". Alone, "fit" is too common to mean training."""
    words = {value.lower() for value in set(values) if value}
    return bool(words & {"fit", "learn", "learning"}) and any(map(synonyms_of, words))


def _by_flags(below: Sequence[Names]) -> Labels:
    """Labels by partitions such as "is_train=true"."""

    def label(folders: Names) -> str | None:
        matches = (_FLAG.fullmatch(snake_case(folder)) for folder in filter(is_partition, folders))
        flags = {match[1]: match[2] in ("true", "yes", "1") for match in matches if match}
        unflagged = "test" if any(map(is_training, flags)) else "train"
        return next(filter(flags.get, flags), unflagged) if flags else None

    labels = {folders: label(folders) for folders in {tuple(names[:-1]) for names in below}}
    return [labels[tuple(names[:-1])] for names in below]


class _SplitWord(NamedTuple):
    """A split's word in the name of a file or folder."""

    word: str
    depth: int
    in_folder: bool
    rest: str  # What follows the word in its name, without a file's extension.
    leads: bool  # Whether the name starts with the word.

    @property
    def tokens(self) -> list[str]:
        return [token for token in _SEPARATOR.split(self.rest) if not _FILLER.fullmatch(token)]

    @property
    def qualifier(self) -> str:
        """Such as "_matched" in "test_matched-0", or ".clean.100" in the folder "train.clean.100"."""
        tokens = filterfalse(_FILLER.fullmatch, _SEPARATOR.split(self.rest))
        words = list(takewhile(lambda token: not _COUNTER.fullmatch(token), tokens))
        if words and self.in_folder:
            return self.rest
        return self.rest[: self.rest.rindex(words[-1]) + len(words[-1])] if words else ""

    @property
    def is_named(self) -> bool:
        return bool(self.qualifier) and not _PART.fullmatch(self.tokens[0])

    @property
    def is_numbered(self) -> bool:
        return any(map(_COUNTER.fullmatch, self.tokens))


def _by_words(below: Sequence[Names]) -> Labels:
    """Labels by whole words. Rarer words and camel case count only where the common words leave the matter open."""
    common = _labels(_find_words(below, COMMON_WORD, str.lower))
    if all(common) and len(set(common)) > 1:
        return common
    rare = _labels(_find_words(below, ANY_WORD, snake_case))
    return [one or other for one, other in zip(common, rare, strict=True)] if len(set(common) - {None}) > 1 else rare


def _find_words(
    below: Sequence[Names], words: re.Pattern[str], normalise: Callable[[str], str]
) -> list[list[_SplitWord]]:
    @cache  # Many files share a folder.
    def in_name(name: str, depth: int, in_folder: bool) -> list[_SplitWord]:
        matches = () if is_partition(name) else words.finditer(normalise(name))
        parts = ((match[1], match.string[match.end() :], not match.start()) for match in matches)
        return [
            _SplitWord(word, depth, in_folder, rest if in_folder else _EXTENSION.sub("", rest), leads)
            for word, rest, leads in parts
        ]

    return [
        [one for depth, name in enumerate(names) for one in in_name(name, depth, depth < len(names) - 1)]
        for names in below
    ]


def _labels(split_words: Sequence[Sequence[_SplitWord]]) -> Labels:
    # What all files share, such as a folder "train_test_split", must not hide the splits inside it.
    shared = len(posixpath.commonprefix([[one.word for one in found] for found in split_words if found]))
    inner = [found[shared] if len(found) > shared else None for found in split_words]
    outer = [found[0] if found else None for found in split_words]
    words = {one.word for one in inner if one}
    hidden = any(
        one and first and one.depth > first.depth and synonyms_of(one.word) != synonyms_of(first.word)
        for one, first in zip(inner, outer, strict=True)
    )
    chosen = inner if len(words) > 1 or hidden else outer
    apart = _words_of_several_splits([one for one in chosen if one])
    labels = [one and one.word + (one.qualifier if one.word in apart else "") for one in chosen]
    taken = set(map(synonyms_of, {one.word for one in chosen if one}))
    for number, word in _held_out_inside(chosen, split_words).items():
        labels[number] = f"{labels[number]}/{word}" if synonyms_of(word) in taken else word
    return labels


def _held_out_inside(
    chosen: Sequence[_SplitWord | None], split_words: Sequence[Sequence[_SplitWord]]
) -> dict[int, str]:
    """The words of the files that are held out within a training folder, such as "train/val.parquet"."""
    folders = {word for word in {one.word for one in chosen if one and one.in_folder} if is_training(word)}
    inside = {
        number: next((inner for inner in found if inner.depth > one.depth), None)
        for number, (one, found) in enumerate(zip(chosen, split_words, strict=True))
        if one and one.word in folders
    }
    words = {one.word for one in inside.values() if one}
    others = {word for word in words if not is_training(word)}
    # "test_tube" is a topic, and so is "web_dev" unless other names in there say "train".
    held = {
        number: one.word
        for number, one in inside.items()
        if one and one.word in others and not one.qualifier and (one.leads or words != others)
    }
    return held if len(held) < len(inside) else {}


def _words_of_several_splits(split_words: Sequence[_SplitWord]) -> set[str]:
    """The words that stand for several splits, as in "test_easy" and "test_hard", and not for the parts of one."""
    found: dict[str, dict[str, list[_SplitWord]]] = {}
    for split_word in split_words:
        found.setdefault(split_word.word, {}).setdefault(split_word.qualifier, []).append(split_word)
    trains_in_parts = any(len(groups) > 1 and "" not in groups for word, groups in found.items() if is_training(word))

    def are_splits(word: str, groups: dict[str, list[_SplitWord]]) -> bool:
        named = [one for group in groups.values() for one in group if one.is_named]
        if not named:
            return False
        if any(one.in_folder or _IN_A_SET.search(one.rest) or ANY_WORD.search(one.qualifier) for one in named):
            return True
        if "" in groups:  # "train_final" is the last part after "train_1" and "train_2".
            return any(one.is_numbered for one in named) or not all(one.is_numbered for one in groups[""])
        recurs = any(one.qualifier in others for other, others in found.items() if other != word for one in named)
        return recurs or not (trains_in_parts or is_training(word))

    return {word for word, groups in found.items() if len(groups) > 1 and are_splits(word, groups)}


def _by_glued_words(below: Sequence[Names]) -> Labels:
    """Labels by names that differ only in the word, such as "xtrain" and "xtest"."""
    twins: dict[tuple[str, str], dict[int, str]] = {}
    for number, names in enumerate(below):
        for name in (name.lower() for name in names):
            for match in _GLUED_WORD.finditer(name):
                around = name[: match.start()], re.sub(r"[^a-z].*", "", name[match.end() :])
                twins.setdefault(around, {})[number] = match[0]
    labels: Labels = [None] * len(below)
    for words in twins.values():
        if len({is_training(word) for word in set(words.values())}) > 1:
            for number, word in words.items():
                labels[number] = labels[number] or word
    return labels
