"""MkDocs hooks that put each plugin's README in the site, and typeset formulas.

Links are written to work in the repository. Here they are pointed at the site's pages, and one
to a file that the site lacks becomes plain text.
"""

import os
import re
from pathlib import Path

from latex2mathml.converter import convert
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

_ROOT = Path(__file__).resolve().parents[1]
_LINK = re.compile(r"\[([^\]]+)\]\(([^)#:\s]+)(#[^)]*)?\)")
_FORMULA = re.compile(r"^```math\n(.*?)^```$", re.M | re.S)


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for readme in sorted(_ROOT.glob("plugins/*/README.md")):
        uri = f"plugins/{readme.parent.name}.md"
        files.append(File.generated(config, uri, abs_src_path=str(readme)))
    return files


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    uris = {
        Path(file.abs_src_path).resolve(): file.src_uri
        for file in files
        if file.abs_src_path and file.inclusion.is_included()
    }
    uris[_ROOT / "README.md"] = "index.md"
    folder = Path(page.file.abs_src_path or "").parent

    def pointed(link: re.Match[str]) -> str:
        text, target, anchor = link.groups("")
        path = (folder / target).resolve()
        if path not in uris:
            return text if path.exists() else link[0]  # MkDocs reports the broken ones
        relative = Path(os.path.relpath(uris[path], Path(page.file.src_uri).parent))
        return f"[{text}]({relative.as_posix()}{anchor})"

    return _LINK.sub(pointed, _FORMULA.sub(_typeset, markdown))


def _typeset(formula: re.Match[str]) -> str:
    """Browsers draw MathML themselves, so the page needs no script."""
    return f"<div>{convert(formula[1], display='block')}</div>"
