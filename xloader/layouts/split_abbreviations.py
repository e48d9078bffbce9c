"""Two-letter names of splits, such as "tr" and "te".

Most of them are language codes too. So they count only where training and held-out names stand side by side, and
other languages or codes do not. Where that leaves a doubt they count, since `xl.open` then asks for a choice.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from xloader.layouts.partitions import is_partition
from xloader.layouts.split_words import is_training, snake_case, synonyms_of

_MEANINGS = {"tr": "train"} | dict.fromkeys(("va", "vl", "cv"), "val") | dict.fromkeys(("te", "ts", "tt"), "test")
# Spelled out, since a search that ignores case is several times slower on a long listing.
_CASES = [case for word in _MEANINGS for case in (word, word.title(), word.upper())]
_ABBREVIATION = re.compile(rf"(?:{'|'.join(_CASES)})(?![a-z])(?<![a-z]{{3}})")
# The ISO 639-1 codes that datasets commonly have, but for those above.
_LANGUAGES = frozenset(
    """af am ar as az ba be bg bn bo br bs ca cs cy da de el en eo es et eu fa fi fr fy ga gd gl gu ha he hi hr ht hu hy
    id ig is it ja jv ka kk km kn ko ku ky la lb lo lt lv mg mi mk ml mn mr ms mt my nb ne nl nn no oc om or pa pl ps pt
    ro ru rw sa sd si sk sl sn so sq sr su sv sw ta tg th ti tk tl ug uk ur uz vi wo xh yi yo zh zu""".split()  # noqa: SIM905
)
_DOUBTFUL_LANGUAGES = {"de", "id"}  # As likely "dev" and "in distribution".
_LANGUAGE_PARTITION = re.compile(r"[^=]*(lang|lng|locale|country)[^=]*=")
_HASH = re.compile(r"[0-9a-f]{8,}")
_WORD = re.compile(r"(?<![^-._ ()=])([a-z]+)[0-9]*(?![^-._ ()=])")


class _Occurrence(NamedTuple):
    """A word in the path of a file."""

    file: int
    word: str
    rest: tuple[str, ...]  # The words after it in its name.
    folder: tuple[str, ...]
    in_partition: bool


def with_abbreviations(labels: Sequence[str | None], paths: Sequence[Sequence[str]]) -> list[str | None]:
    """Each file's split: its label from whole words, or what an abbreviation among the names in its path says.

    Abbreviations inside the training split, as in "train/tr" and "train/va", divide it into splits with those names.
    None of its files keeps the label "train", so that `split="train"` cannot give only a part.
    """
    found = list(labels)
    if not _ABBREVIATION.search("/".join({name for names in paths for name in names})):
        return found
    for siblings in _siblings(paths):
        words = {one.word for one in siblings}
        if not _has_both_kinds(words) or _are_codes(siblings) or _are_languages(siblings):
            continue
        outer = {labels[one.file] for one in siblings}
        if len(outer) == 1 and is_training(training := outer.pop()):
            if "tr" in words:
                parts = {one.file: one.word for one in siblings}
                for file in (file for file, label in enumerate(found) if label == training):
                    found[file] = f"{training}/{parts.get(file, 'other')}"
            continue
        for one in siblings:
            if found[one.file] is None and (_is_split_word(one.word) or one.word in _LANGUAGES):
                found[one.file] = one.word
    return found


def meanings(splits: Collection[str | None]) -> dict[str, str]:
    """What those of the files' `splits` that are abbreviations stand for. Empty if other files leave a doubt."""
    names = [split for split in splits if split and split not in _LANGUAGES]
    if len(names) < len(splits) or not _has_both_kinds(names):
        return {}
    return {name: _MEANINGS[name] for name in names if name in _MEANINGS}


def _siblings(paths: Sequence[Sequence[str]]) -> Iterator[list[_Occurrence]]:
    """The words that stand in one place with an abbreviation: at one depth, and after the same words."""
    words_in = cache(_words_in)  # Many files share a folder.
    places: dict[tuple[int, tuple[str, ...]], list[_Occurrence]] = {}
    for file, names in enumerate(paths):
        for depth, name in enumerate(names):
            words, folder = words_in(name), tuple(names[:depth])
            for at, word in enumerate(words):
                occurrence = _Occurrence(file, word, words[at + 1 :], folder, is_partition(name))
                places.setdefault((depth, words[:at]), []).append(occurrence)
    for place in sorted(places):
        if folders := {one.folder for one in places[place] if one.word in _MEANINGS}:
            yield [
                one
                for one in places[place]
                if one.folder in folders or _is_split_word(one.word) or one.word in _LANGUAGES
            ]


def _words_in(name: str) -> tuple[str, ...]:
    name = snake_case(name)
    return () if _LANGUAGE_PARTITION.match(name) else tuple(_WORD.findall(_HASH.sub("", name)))


def _is_split_word(word: str) -> bool:
    return word in _MEANINGS or bool(synonyms_of(word))


def _are_codes(siblings: Sequence[_Occurrence]) -> bool:
    """Whether the abbreviations stand among codes such as tickers: any other value of a partition, or most names."""
    words = {one.word for one in siblings}
    others = {word for word in words if not _is_split_word(word)}
    return 2 * len(others) > len(words) or any(one.in_partition and one.word in others for one in siblings)


def _has_both_kinds(words: Collection[str]) -> bool:
    """Whether some of the words mean training rows, and others held-out ones."""
    meant = (_MEANINGS.get(word, word) for word in words)
    return len({is_training(word) for word in meant if synonyms_of(word)}) == 2


def _are_languages(siblings: Sequence[_Occurrence]) -> bool:
    """Whether the abbreviations stand among language codes.

    Two other codes settle it. One does if its name goes on like theirs, and no sibling can only be a split.
    """
    languages = [one for one in siblings if one.word in _LANGUAGES]
    if len({one.word for one in languages}) > 1:
        return True
    rests = {one.rest for one in siblings if one.word in _MEANINGS}
    is_alike = any(one.rest in rests and one.word not in _DOUBTFUL_LANGUAGES for one in languages)
    return is_alike and not any(one.word in ("va", "vl") or synonyms_of(one.word) for one in siblings)
