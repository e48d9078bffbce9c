"""The MkDocs hook that lays the site out like the repository, so that one link works in both."""

from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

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
    root = Path(config.docs_dir).parent
    theme = [file for file in files if file.src_dir != config.docs_dir]
    paths = sorted(path.relative_to(root).as_posix() for pattern in PATTERNS for path in root.glob(pattern))
    return Files([*theme, *(File(path, str(root), config.site_dir, config.use_directory_urls) for path in paths)])
