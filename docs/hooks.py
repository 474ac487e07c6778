"""Lays the site out as the repository is, so that one link works on GitHub and in the site."""

from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

_AT_THE_ROOT = ("README.md", "CHANGELOG.md", "LICENSE", "CITATION.cff")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Return the site's files, with the pages under `docs/` and the README as the home page."""
    root = str(Path(config.docs_dir).parent)
    theme = [file for file in files if file.src_dir != config.docs_dir]
    pages = [f"docs/{file.src_uri}" for file in files if file.src_dir == config.docs_dir]
    paths = (*_AT_THE_ROOT, *pages)
    return Files(theme + [File(x, root, config.site_dir, config.use_directory_urls) for x in paths])
