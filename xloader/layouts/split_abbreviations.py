"""Two-letter names of splits, such as "tr" and "te".

Most of them are language codes too. So they count only where training and held-out names stand side by side, and
other languages do not. Where that leaves a doubt they count, since `xl.open` then asks for a choice.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from functools import cache
from typing import NamedTuple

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


def with_abbreviations(labels: Sequence[str | None], paths: Sequence[Sequence[str]]) -> list[str | None]:
    """Each file's split: its label from whole words, or what an abbreviation among the names in its path says.

    Abbreviations inside the training split, as in "train/tr" and "train/va", divide it into splits with those names.
    """
    found = list(labels)
    if not _ABBREVIATION.search("/".join({name for names in paths for name in names})):
        return found
    for siblings in _siblings(paths):
        if not _has_both_kinds({one.word for one in siblings}) or _are_languages(siblings):
            continue
        outer = {labels[one.file] for one in siblings}
        is_inside_training = len(outer) == 1 and is_training(*outer)
        for file, word, _ in siblings:
            if found[file] is None:
                found[file] = word
            elif is_inside_training and found[file] == labels[file]:
                found[file] = f"{labels[file]}/{word}"
    return found


def meanings(splits: Collection[str]) -> dict[str, str]:
    """What those of a dataset's `splits` that are abbreviations stand for. Empty if they may be languages."""
    if _LANGUAGES.intersection(splits) or not _has_both_kinds(splits):
        return {}
    return {split: _MEANINGS[split] for split in splits if split in _MEANINGS}


def _siblings(paths: Sequence[Sequence[str]]) -> Iterator[list[_Occurrence]]:
    """The words of splits and languages that stand in one place: at one depth, and after the same words."""
    words_in = cache(_words_in)  # Many files share a folder.
    places: dict[tuple[int, tuple[str, ...]], list[_Occurrence]] = {}
    for file, names in enumerate(paths):
        for depth, name in enumerate(names):
            for before, word, rest in words_in(name):
                places.setdefault((depth, before), []).append(_Occurrence(file, word, rest))
    return (places[place] for place in sorted(places) if any(one.word in _MEANINGS for one in places[place]))


def _words_in(name: str) -> list[tuple[tuple[str, ...], str, tuple[str, ...]]]:
    """Each word of a split or a language, between the words before and after it."""
    name = snake_case(name)
    words: list[str] = [] if _LANGUAGE_PARTITION.match(name) else _WORD.findall(_HASH.sub("", name))
    return [
        (tuple(words[:at]), word, tuple(words[at + 1 :]))
        for at, word in enumerate(words)
        if word in _MEANINGS or word in _LANGUAGES or synonyms_of(word)
    ]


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
