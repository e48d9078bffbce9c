"""Reads a TFDS `features.json`, of any age, as a flat list of leaves."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from xloader.layouts.shapes import Shape, parse_shape
from xloader.limits import limits

_KINDS = "featuresDict sequence tensor classLabel image text boundingBox audio video translation".split()  # noqa: SIM905
_KIND_OF_CLASS = {
    **{kind[0].upper() + kind[1:]: kind for kind in _KINDS},
    "Dataset": "sequence",
    "Scalar": "tensor",
    "LabeledImage": "image",
    "BBoxFeature": "boundingBox",
    "TranslationVariableLanguages": "translation",
}


@dataclass(frozen=True)
class LeafFeature:
    """A feature with no others inside it: a tensor, text, a label or an image."""

    path: tuple[str, ...] = ()
    sequences: Shape = ()  # The lengths of the sequences around it, outermost first.
    kind: str = "unknown"  # Or "tensor", "text", "label" or "image".
    dtype: str = "string"
    shape: Shape = ()
    encoding: str = "none"
    optional: bool = False

    @property
    def key(self) -> str:
        return "/".join(self.path)


def leaves(node: Any, at: LeafFeature = LeafFeature(), depth: int = 0) -> Iterator[LeafFeature]:
    if depth > limits.nesting:
        raise ValueError(f"its features are nested at least {depth} deep, {limits.refusal('nesting')}")
    kind, class_name, content = _unwrap(node)
    match kind:
        case "featuresDict":
            for name, inner in content.get("features", {}).items():
                yield from leaves(inner, replace(at, path=(*at.path, name)), depth + 1)
        case "sequence":
            lengths = (*at.sequences, *parse_shape([content.get("length", 0)]))
            yield from leaves(content["feature"], replace(at, sequences=lengths), depth + 1)
        case "audio" if content.get("lazyDecode") or content.get("lazy_decode"):
            yield replace(at, kind="tensor")
        case "tensor" | "audio":
            encoding, optional = (content.get("encoding") or "none").lower(), bool(content.get("optional"))
            shape = _shape(content)
            yield replace(at, kind="tensor", dtype=content["dtype"], shape=shape, encoding=encoding, optional=optional)
        case "boundingBox":
            yield replace(at, kind="tensor", dtype="float32", shape=(4,))
        case "classLabel":
            yield replace(at, kind="label", dtype="int64")
        case "text" if not content.get("use_encoder"):
            yield replace(at, kind="text")
        case "image" | "video":
            shape, frames = _shape(content), int(kind == "video")
            sequences, dtype = (*at.sequences, *shape[:frames]), content.get("dtype", "uint8")
            yield replace(at, sequences=sequences, kind="image", dtype=dtype, shape=shape[frames:])
        case "translation" if content.get("variableLanguagesPerExample") or class_name.endswith("VariableLanguages"):
            for name in ("language", "translation"):
                yield replace(at, path=(*at.path, name), sequences=(*at.sequences, None), kind="text")
        case "translation":
            for language in content["languages"]:
                yield replace(at, path=(*at.path, language), kind="text")
        case _:
            yield at


def _unwrap(node: Any) -> tuple[str | None, str, Any]:
    """A node's kind, its class's name, and its content in the present form."""
    class_name = (node.get("pythonClassName") or node.get("type") or "").rpartition(".")[2]
    for kind in _KINDS:
        if kind in node:
            return kind, class_name, node[kind]
    content = node["jsonFeature"]["json"] if "jsonFeature" in node else node.get("content", {})
    content = json.loads(content) if isinstance(content, str) else content
    found = _KIND_OF_CLASS.get(class_name)
    return found, class_name, {"features": content} if found == "featuresDict" and "proto_cls" not in node else content


def _shape(content: Any) -> Shape:
    shape = content.get("shape") or ()
    return parse_shape(shape.get("dimensions", ()) if isinstance(shape, dict) else shape)
