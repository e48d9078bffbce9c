"""A benchmark as one HTML page, with no script and nothing fetched."""

from html import escape
from importlib import resources

from xloader.errors import printable
from xloader.formats.registry import FORMATS
from xloader.tools.bench.results import FRAMEWORK_TITLES, METRICS, BenchResult, Contender, figure, verdicts
from xloader.utils.text import byte_size, counted

_MAX_COLUMNS = 60


def render_report(result: BenchResult) -> str:
    failures = [f"{_name(one)} failed. {one.failure}" for one in result.contenders if one.failure]
    files = counted(result.files, f"{FORMATS[result.format].title} file")
    facts = f"{counted(result.rows, 'row')} in {files}, {byte_size(result.bytes)}"
    bars = f"the median of {result.repeats:,} runs. Its line spans them all" if result.repeats > 1 else "one run"
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>xloader bench: {_text(result.path)}</title>
<style>{resources.files(__package__).joinpath("html_report.css").read_text("utf-8")}</style>
<main>
<h1>xloader bench</h1>
<p class="quiet"><code>{_text(result.path)}</code><br>{_text(facts)}</p>
{_paragraphs(verdicts(result), "verdict")}
{_paragraphs([*failures, *result.notes], "note")}
<div class="charts">{"".join(_chart(result, name) for name in METRICS)}</div>
<p class="quiet">A bar is {bars}.</p>
{_settings(result)}
<h2>Method</h2>
{_method(result)}
</main>
</html>
"""


def _text(value: object) -> str:
    return escape(printable(value))


def _name(contender: Contender) -> str:
    return f"{contender.reader} into {FRAMEWORK_TITLES[contender.framework]}"


def _paragraphs(sentences: list[str], style: str) -> str:
    return "".join(f'<p class="{style}">{_text(sentence)}</p>' for sentence in sentences)


def _chart(result: BenchResult, name: str) -> str:
    measured = [one for one in result.contenders if one.figures]
    scale = 100 / (max((one.figures[name].highest for one in measured), default=0) or 1)
    rows = []
    for framework in dict.fromkeys(one.framework for one in measured):
        rows.append(f"<h3>into {FRAMEWORK_TITLES[framework]}</h3>")
        for one in (one for one in measured if one.framework == framework):
            spread = one.figures[name]
            extent = f"{figure(spread.lowest)} to {figure(spread.highest)}"
            line = f"left:{spread.lowest * scale:.1f}%;width:{(spread.highest - spread.lowest) * scale:.1f}%"
            rows.append(
                f'<span>{one.reader}</span><span class="track" role="img" aria-label="{extent}">'
                f'<span class="bar {"ours" if one.reader == "xloader" else ""}" '
                f'style="width:{spread.median * scale:.1f}%"></span>'
                f'<span class="spread" style="{line}"></span></span>'
                f'<b>{figure(spread.median)}</b><span class="quiet">{extent}</span>'
            )
    metric = METRICS[name]
    return (
        f'<section><h2>{metric.title} <span class="quiet">{metric.hint}</span></h2>'
        f'<div class="chart">{"".join(rows)}</div></section>'
    )


def _settings(result: BenchResult) -> str:
    rows = [
        f"<tr><td>{_name(one)}</td><td>{_text(setting)}{' <b>(best)</b>' * (setting == one.setting)}</td>"
        f"<td>{figure(rate)}</td></tr>"
        for one in result.contenders
        if len(one.tried) > 1
        for setting, rate in one.tried.items()
    ]
    if not rows:
        return ""
    return (
        "<h2>Settings tried</h2>"
        "<p>xloader has its defaults. The native reader tries each setting once, and keeps the best.</p>"
        f"<table><tr><th>Reader</th><th>Setting</th><th>Rows a second</th></tr>{''.join(rows)}</table>"
    )


def _method(result: BenchResult) -> str:
    more = len(result.columns) - _MAX_COLUMNS
    columns = " ".join(f"<code>{_text(name)}</code>" for name in result.columns[:_MAX_COLUMNS])
    images = f"<code>{_text(result.image)}</code> is decoded and resized" if result.image else "Nothing is decoded"
    versions = ", ".join(f"{name} {version}" for name, version in result.versions.items())
    return (
        f"<p>Each run is a fresh process that takes shuffled batches of {result.batch:,} rows for "
        f"at least {result.seconds:g} s "
        f"after warming up, and does nothing with them. {images}. The time to the first batch includes opening the "
        "files, but not importing the framework. Files that fit in memory are read from the system's cache.</p>"
        f"<p>Columns: {columns}{f' and {more:,} more' * (more > 0)}</p>"
        f'<p class="quiet">{_text(result.machine)}, {counted(result.cores, "core")}. {_text(versions)}.</p>'
    )
