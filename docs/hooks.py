"""MkDocs hooks for the site's files and links."""

import re
from pathlib import Path
from urllib.parse import urljoin

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

# What the site holds, and so what a page may link to.
PATTERNS = (
    "README.md",
    "CHANGELOG.md",
    "LICENSE",
    "benchmarks/README.md",
    "docs/*.md",
    "docs/*.svg",
    "docs/examples/*.py",
    "xloader/**/*.py",
)


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Lays the site out like the repository, so that one link works in both."""
    root = Path(config.docs_dir).parent
    theme = [file for file in files if file.src_dir != config.docs_dir]
    paths = sorted(path.relative_to(root).as_posix() for pattern in PATTERNS for path in root.glob(pattern))
    return Files([*theme, *(File(path, str(root), config.site_dir, config.use_directory_urls) for path in paths)])


def on_page_content(html: str, page: Page, config: MkDocsConfig, files: Files) -> None:
    """Has MkDocs check the anchors that docstrings link to, which mkdocstrings does not pass on."""
    assert page.links_to_anchors is not None
    by_url = {file.url: file for file in files.documentation_pages()}
    for path, anchor in re.findall(r'href="([^"#]+)#([^"]+)"', html):
        if target := by_url.get(urljoin(page.url, path)):
            page.links_to_anchors.setdefault(target, {}).setdefault(anchor, f"{path}#{anchor}")
