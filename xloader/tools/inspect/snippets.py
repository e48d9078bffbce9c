"""Writes the code that `xloader inspect` prints. Everything from the data goes in as a literal."""

import keyword
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

_WIDTH = 79


@dataclass(frozen=True)
class Reading:
    paths: list[str]
    options: Mapping[str, object]  # For `xl.open`. A `None` is left out.
    fills: bool
    images: Sequence[str]
    label: str | None


def for_frameworks(reading: Reading) -> dict[str, str]:
    """Two programs, which differ only in their last paragraph."""
    options = [f"{name}={value!r}" for name, value in reading.options.items() if value]
    paths = reading.paths[0] if len(reading.paths) == 1 else reading.paths
    stages = [_call("xl.open", [repr(paths), *options]), ".shuffle(seed=0)", ".batch(32)"]
    if reading.fills:
        stages.append(".fill_nulls()")
    for name in reading.images:
        image = "xl.Image(size=(224, 224), crop='center')"
        is_word = name.isascii() and name.isidentifier() and not keyword.iskeyword(name)
        stages.append(_call(".decode", [f"{name}={image}" if is_word else f"{{{name!r}: {image}}}"]))
    start = "import xloader as xl\n\ndataset = (\n" + "".join(f"    {stage}\n" for stage in stages) + ")\n\n"
    names, label = ("batch", "") if reading.label is None else ("features, labels", f"label={reading.label!r}")
    return {
        "torch": f"{start}for {names} in dataset.to_torch({label}):  # PyTorch\n    ...\n",
        "tensorflow": f"{start}for {names} in dataset.to_tf({label}):  # TensorFlow\n    ...\n",
    }


def _call(function: str, arguments: Sequence[str]) -> str:
    line = f"{function}({', '.join(arguments)})"
    if len(line) + 4 <= _WIDTH:
        return line
    return f"{function}(\n" + "".join(f"        {argument},\n" for argument in arguments) + "    )"
