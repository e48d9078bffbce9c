"""A measured figure, and its line in the report."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Figure:
    case: str
    subject: str
    value: float
    unit: str
    at_least: float | None = None
    at_most: float | None = None
    note: str = ""
    details: dict[str, Any] = field(default_factory=dict)

    @property
    def missed(self) -> bool:
        too_low = self.at_least is not None and self.value < self.at_least
        return too_low or (self.at_most is not None and self.value > self.at_most)

    def __str__(self) -> str:
        limits = (("at least", self.at_least), ("at most", self.at_most))
        bound = ", ".join(f"{words} {limit:g}" for words, limit in limits if limit is not None)
        verdict = bound and f"({bound}: {'MISSED' if self.missed else 'ok'}) "
        return f"{self.case:18} {self.subject:40} {number(self.value):>10} {self.unit:7} {verdict}{self.note}".rstrip()


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{round(value, 3):.3g}"


def markdown(head: list[str], rows: list[list[str]]) -> str:
    header, *body = (f"| {' | '.join(cells)} |" for cells in [head, *rows])
    return "\n".join([header, "|---" * len(head) + "|", *body])
