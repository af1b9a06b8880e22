"""Sphinx's configuration. The source directory is the repository, so links work there and on the site alike."""

import re
import shutil
from pathlib import Path

from sphinx.application import Sphinx

project = "jaxbasis"
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/*.md", "docs/*.rst", "results/**"]
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]

default_role = "code"  # docstrings quote names as Markdown does
highlight_language = "text"
smartquotes_action = "D"  # dashes only, since quotes in docstrings mark string values
myst_heading_anchors = 4
autodoc_default_options = {"members": True, "member-order": "bysource"}
autodoc_typehints = "none"
napoleon_use_ivar = True
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = project
html_show_copyright = html_copy_source = False


def append_navigation(app: Sphinx, name: str, source: list[str]) -> None:
    """Build the sidebar from the README's table of pages: each row is a captioned section."""
    if name == root_doc:
        for caption, links in re.findall(r"^\| (.+?) \| (.*\.md\).*)", source[0].partition("## Manual")[2], re.M):
            pages = "\n".join(re.findall(r"\]\((.*?)\)", links))
            source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n{pages}\n```\n"


def write_index_page(app: Sphinx, error: Exception | None) -> None:
    if error is None:
        shutil.copy(Path(app.outdir, f"{root_doc}.html"), Path(app.outdir, "index.html"))


def setup(app: Sphinx) -> None:
    app.connect("source-read", append_navigation)
    app.connect("build-finished", write_index_page)
