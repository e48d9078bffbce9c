"""Sets of files named like `train-00003-of-00128`, and the gaps in them."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from xloader.errors import DataError, MissingShardError
from xloader.storage.base import File, Store
from xloader.storage.paths.globs import matches

_MEMBER = re.compile(
    r"(?P<stem>.*?)(?P<number>[0-9]+)(?P<of>-of-|_of_)(?P<total>[0-9]+)(?P<rest>(?:[-._].*)?)", re.DOTALL
)
_SET = re.compile(r"(?P<stem>.*)@(?P<total>[0-9]+)(?P<rest>(?:\.[^/@]*)?)", re.DOTALL)
_HASH = re.compile(r"-[0-9a-f]{16}\.")  # Hugging Face once named each writing of a member by its content.
# A name may claim any number of members, so only this many of the missing ones are ever spelled out.
_MAX_MISSING = 100_000


@dataclass(frozen=True)
class FileSetGap:
    """The files that are missing from a set of `total`."""

    store: Store
    total: int
    present: int
    missing: list[str]

    def __str__(self) -> str:
        others = self.total - self.present - 1
        return (
            f"{self.store.url(self.missing[0])} is missing{f', with {others:,} more' if others > 0 else ''}: "
            f"its set has {self.present:,} of {self.total:,} shards."
        )

    def missing_error(self, path: str) -> MissingShardError:
        return MissingShardError(f"{self.store.url(path)} is missing from its set of {self.total:,}.")


def expand_set(path: str) -> Iterator[str] | None:
    """The paths that `name@N` or `name@N.ext` stands for, or None if `path` is not of that form."""
    match = _SET.fullmatch(path)
    if not match or not (total := int(match["total"])):
        return None
    return (f"{match['stem']}-{number:05}-of-{total:05}{match['rest']}" for number in range(total))


def check_file_sets(files: Sequence[File]) -> None:
    """Refuses a gap in a set that was found in a folder. A list or a glob may pick part of a set on purpose."""
    files = [file for file in files if not file.named and "of" in file.name]
    for gap in find_gaps(file for file in files if not file.globbed):
        raise MissingShardError(f"{gap} Restore what is missing, or pass a list of the files to read only those.")
    firsts: dict[tuple[object, ...], File] = {}
    for file in files:
        if (match := _MEMBER.fullmatch(file.name)) and match["stem"] and _is_padded(match):
            name = (file.store, file.folder, match["stem"])
            first, rival = firsts.setdefault(name, file), file
            if _HASH.match(match["rest"]):
                rival = firsts.setdefault((*name, match["number"]), file)
            if match["of"] + match["total"] not in first.name or rival.path != file.path:
                raise DataError(
                    f"{(first if rival is file else rival).url} and {file.url} belong to two sets of one name, so one "
                    "seems left from an earlier writing. Remove it, name the other as in 'name@N' or by a glob, or "
                    "pass a list of the files to read both."
                )


def missing_matches(files: Iterable[File], root: str, patterns: Sequence[str]) -> Iterator[tuple[FileSetGap, str]]:
    """The missing files that a glob would have picked. One that it leaves out was left out on purpose."""
    for gap in find_gaps(files):
        yield from ((gap, path) for path in gap.missing if matches(path[len(root) :].lstrip("/").split("/"), patterns))


def find_gaps(files: Iterable[File]) -> Iterator[FileSetGap]:
    """A gap for each incomplete set among `files`, judged by their names alone."""
    # What follows the total is no part of a set's name: some writers put each member's own hash there.
    sets: dict[tuple[Store, str | None, str, int], dict[str, dict[int, re.Match[str]]]] = defaultdict(dict)
    for file in files:
        match = _MEMBER.fullmatch(file.name)
        if match and int(match["number"]) <= (total := int(match["total"])):
            folders = sets[file.store, file.root, match["stem"], total]
            folders.setdefault(file.folder, {})[int(match["number"])] = match

    for (store, _, _, total), folders in sets.items():
        numbers = [number for members in folders.values() for number in members]
        if len(numbers) == len(set(numbers)) == total and not (0 in numbers and total in numbers):
            continue  # Whole, though perhaps spread over several folders.
        for folder, members in folders.items():
            first = int(total in members and 0 not in members)  # Some writers count from 1.
            absent = (number for number in range(first, first + total) if number not in members)
            like = min(members.values(), key=lambda member: len(member["number"]))
            if len(numbers) == 1 and not _is_padded(like):
                continue  # "sample_1_of_10" on its own is no set.
            missing = [posixpath.join(folder, _renumber(like, number)) for number in islice(absent, _MAX_MISSING)]
            if missing:
                yield FileSetGap(store, total, sum(first <= number < first + total for number in members), missing)


def _is_padded(member: re.Match[str]) -> bool:
    return min(len(member["number"]), len(member["total"])) > 1


def _renumber(like: re.Match[str], number: int) -> str:
    return f"{like['stem']}{number:0{len(like['number'])}}{like['of']}{like['total']}{like['rest']}"
