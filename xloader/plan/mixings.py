"""How each source is shuffled."""

from xloader.plan.order import Mixing

Mixings = tuple[Mixing, ...]
