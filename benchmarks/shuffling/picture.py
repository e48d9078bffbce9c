"""Draws orders as an SVG: a panel for each, with the step across and the stored position up."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

import numpy as np
from numpy.typing import NDArray

from benchmarks.chart import INK, OURS

COLUMNS, WIDTH, HEIGHT = 3, 248, 168
LEFT, TOP, GAP, HEADING, BOTTOM = 34, 30, 18, 50, 30
DOTS = 1_400
GREY, FRAME = "#57606a", "#d0d7de"


@dataclass(frozen=True)
class Panel:
    title: str
    caption: str
    order: NDArray[np.int64]
    is_ours: bool


def draw(title: str, panels: Sequence[Panel]) -> str:
    width = LEFT + min(COLUMNS, len(panels)) * (WIDTH + GAP)
    height = TOP + math.ceil(len(panels) / COLUMNS) * (HEADING + HEIGHT) + BOTTOM
    style = f'font-family="sans-serif" font-size="12" fill="{INK}"'
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" {style} role="img">',
        f"<title>{escape(title)}</title>",
        # A page's theme may differ from the system's, which is all that an image can see. So it brings its own ground.
        f'<rect width="{width}" height="{height}" rx="6" fill="white"/>',
        f'<text x="{LEFT}" y="24" font-size="13">{escape(title)}</text>',
    ]
    axis = f'text-anchor="middle" fill="{GREY}"'
    for number, panel in enumerate(panels):
        row, column = divmod(number, COLUMNS)
        left, top = LEFT + column * (WIDTH + GAP), TOP + HEADING + row * (HEADING + HEIGHT)
        parts += [
            f'<g transform="translate({left} {top})">',
            f'<text y="-23" font-size="13" font-weight="bold">{escape(panel.title)}</text>',
            f'<text y="-8" fill="{GREY}">{escape(panel.caption)}</text>',
            f'<rect x="-1.5" y="-1.5" width="{WIDTH + 3}" height="{HEIGHT + 3}" fill="none" stroke="{FRAME}"/>',
            f'<path d="{_dots(panel.order)}" stroke="{OURS if panel.is_ours else GREY}" stroke-width="2"'
            ' stroke-linecap="round"/>',
        ]
        if column == 0:
            parts.append(f'<text transform="rotate(-90)" x="{-HEIGHT // 2}" y="-10" {axis}>stored position →</text>')
        if number + COLUMNS >= len(panels):
            parts.append(f'<text x="{WIDTH // 2}" y="{HEIGHT + 18}" {axis}>step →</text>')
        parts.append("</g>")
    return "\n".join([*parts, "</svg>\n"])


def _dots(order: NDArray[np.int64]) -> str:
    """A path of dots. Steps are sampled at random, since a fixed stride could fall in step with a reader's cycle."""
    steps = np.sort(np.random.default_rng(0).choice(len(order), min(DOTS, len(order)), replace=False))
    points = np.column_stack([steps * WIDTH // len(order), HEIGHT - order[steps] * HEIGHT // len(order)])
    return "".join(f"m{across}{down: }h0" for across, down in np.diff(points, axis=0, prepend=0).tolist())
