"""How large an input may be before it is refused as damaged or hostile.

`xloader.limits` is the instance below, not this module: import it as `from xloader.limits import limits`.
"""

from dataclasses import dataclass

from xloader.utils.arguments import parse_size, whole_number

_MAX_VALUE = 2**63 - 1  # The extension takes no more.


@dataclass(slots=True)
class Limits:
    """The largest input that is accepted, as docs/limits.md lists it.

    Each limit lies above anything real. To change one for this process, assign it: `xl.limits.features = 10**6`.
    """

    record_bytes: int = 1 << 30  # One TFRecord payload.
    features: int = 100_000  # Distinct features in a set of TFRecord files.
    nesting: int = 64  # Depth of a type, of stored metadata, or of unknown protobuf groups.
    decompressed_bytes: int = 1 << 30  # What one Parquet page or compressed value may inflate to.
    image_pixels: int = 200_000_000  # Width times height of one stored image.

    def __setattr__(self, name: str, value: float | str) -> None:
        shown = f"xloader.limits.{name}"
        if name.endswith("_bytes") and isinstance(value, str):
            value = parse_size(value, shown)
        elif isinstance(value, float) and value > 0:
            value = int(min(value, _MAX_VALUE))
        object.__setattr__(self, name, min(whole_number(value, shown, minimum=0), _MAX_VALUE))

    def refusal(self, name: str) -> str:
        """Ends a message that began with what was found, as in f"{place} claims {size:,} bytes, {refusal}"."""
        return (
            f"which is over the limit of {getattr(self, name):,}. "
            f"If the data really is that large, raise xloader.limits.{name} before opening it."
        )


limits = Limits()
