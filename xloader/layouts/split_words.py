"""The words that name splits, in groups that mean the same."""

import re

COMMON_WORDS = "train training validation valid dev val test testing eval evaluation".split()  # noqa: SIM905
_SYNONYMS = (
    ("train", "training", "trn"),
    ("validation", "valid", "dev", "val", "validate", "devel", "vld"),
    ("test", "testing", "eval", "evaluation", "tst"),
    ("holdout", "heldout"),
    ("trainval",),
)
ALL_WORDS = [word for words in _SYNONYMS for word in words]
# Each finds a whole word in a lowercase name.
COMMON_WORD, ANY_WORD = (
    re.compile(rf"(?<![^-._ 0-9])({'|'.join(words)})(?:set|data|dataset)?(?![^-._ 0-9])")
    for words in (COMMON_WORDS, ALL_WORDS)
)
_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")


def synonyms_of(name: str) -> tuple[str, ...]:
    """The words that mean the same as "val" or "TrainSet". Empty if `name` is no such word."""
    match = ANY_WORD.fullmatch(name.lower())
    return next(words for words in _SYNONYMS if match[1] in words) if match else ()


def is_training(name: str | None) -> bool:
    return "train" in synonyms_of(name or "")


def snake_case(name: str) -> str:
    """A name in lowercase, with its words apart, and "hold-out" as one word."""
    return re.sub(r"(hold|held)[-_ ]out", r"\1out", _CAMEL_HUMP.sub("_", name).lower())
