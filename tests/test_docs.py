"""The manual's examples, their output and pictures, the hook reference and the tutorial.

With CVKIT_UPDATE_DOCS=1, the outputs, the pictures and the parts that are copied from the source
are rewritten and not checked.
"""

import ast
import io
import os
import re
import shutil
import subprocess
import sys
from contextlib import redirect_stdout
from decimal import Decimal
from importlib import import_module
from pathlib import Path

import pytest
from matplotlib import pyplot

from cvkit.contract import hookspecs
from cvkit.models import registry
from cvkit.models.binding import HOOKS
from docs.api import render

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PLUGINS = sorted(path.parent.name for path in ROOT.glob("plugins/*/cvkit_*/py.typed"))
UPDATE = os.environ.get("CVKIT_UPDATE_DOCS") == "1"

EXAMPLE = re.compile(
    r"^```python[^\n]*\n(?P<code>.*?)^```$(?:\s*^```text\n(?P<output>.*?)^```$)?", re.M | re.S
)
PICTURE = re.compile(r'plt\.savefig\("([\w-]+\.png)"[^\n]*\)\s*\Z')
NUMBER = re.compile(r"(-?\d+\.\d+(?:e[-+]\d+)?)")

PAGES = [
    page
    for pattern in ("README.md", "plugins/*/README.md", "docs/**/*.md")
    for page in sorted(ROOT.glob(pattern))
]


def each_page_with(pattern):
    pages = [page for page in PAGES if pattern.search(page.read_text("utf-8"))]
    return pytest.mark.parametrize("page", pages, ids=lambda p: p.relative_to(ROOT).as_posix())


@each_page_with(render.PART)
def test_copied_code_and_signatures_equal_the_source(page):
    text = page.read_text("utf-8")
    if UPDATE:
        page.write_text(render.refreshed(text), "utf-8")
    else:
        assert text == render.refreshed(text), "Run these tests with CVKIT_UPDATE_DOCS=1."


def agrees(got, want):
    """Whether two outputs differ only in spacing and in the last digits of decimals."""

    def close(ours, theirs):
        ours, theirs = Decimal(ours), Decimal(theirs)
        last = min(ours.as_tuple().exponent, theirs.as_tuple().exponent)
        return abs(ours - theirs) <= max(Decimal(10) ** last, abs(theirs) / 10**6)

    got, want = (NUMBER.split("".join(f" {w}" for w in text.split())) for text in (got, want))
    return got[::2] == want[::2] and all(map(close, got[1::2], want[1::2]))


def run(code, page, line, names):
    """What the code prints. Tracebacks give the page's own line numbers."""
    with redirect_stdout(io.StringIO()) as printed:
        exec(compile("\n" * line + code, page, "exec"), names)
    return "".join(f"{each.rstrip()}\n" for each in printed.getvalue().splitlines())


@pytest.fixture(scope="module")
def tutorial(tmp_path_factory):
    """A copy of the tutorial's package, and the folder that it is installed in."""
    folder = tmp_path_factory.mktemp("tutorial")
    source, target = folder / "source", folder / "installed"
    shutil.copytree(DOCS / "tutorial", source, ignore=shutil.ignore_patterns("build", "*.egg-info"))
    install = ["install", "-q", "--no-index", "--no-deps", "--no-build-isolation", "--target"]
    subprocess.run([sys.executable, "-m", "pip", *install, target, source], check=True)
    return source, target


@pytest.fixture
def reader(page, request, tmp_path, monkeypatch):
    """An empty folder and the page's own plugins, all undone afterwards."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(registry, "_registered", {})
    if page.match("docs/plugin-*.md"):
        monkeypatch.syspath_prepend(request.getfixturevalue("tutorial")[1])
        registry._installed.cache_clear()
        request.addfinalizer(registry._installed.cache_clear)
    with pyplot.rc_context():
        yield
    pyplot.close("all")


@pytest.mark.filterwarnings("ignore::cvkit.CVWarning")  # the printed notes show them
@pytest.mark.usefixtures("reader")
@each_page_with(EXAMPLE)
def test_examples_give_what_the_page_shows(page):
    text, names = page.read_text("utf-8"), {"__name__": "__main__"}

    def checked(example):
        printed = run(example["code"], page, text.count("\n", 0, example.start("code")), names)
        if picture := PICTURE.search(example["code"]):
            if UPDATE:
                shutil.copy(picture[1], DOCS / "images")
            assert (DOCS / "images" / picture[1]).exists()
            assert f"images/{picture[1]})" in text
            pyplot.close("all")
        if example["output"] is None:
            return example[0]
        assert UPDATE or agrees(printed, example["output"]), f"{example[0]}\nprinted:\n{printed}"
        return f"{text[example.start() : example.start('output')]}{printed}```"

    updated = EXAMPLE.sub(checked, text)
    if UPDATE and updated != text:
        page.write_text(updated, "utf-8")


@pytest.mark.parametrize(
    ("got", "same"),
    [
        ("mse   1.2346  (0.11999, 3) of 10", True),
        ("mse 1.2347 (0.12, 3) of 10", False),
        ("mse 1.2345 (-0.12, 3) of 10", False),
        ("mse 1.2345 (0.12, 3) of 11", False),
        ("mae 1.2345 (0.12, 3) of 10", False),
        ("mse 1.2345", False),
    ],
)
def test_only_last_digits_may_differ(got, same):
    assert agrees(got, "mse 1.2345 (0.12, 3) of 10") == same


def signatures(code):
    return {
        node.name: f"({ast.unparse(node.args)}) -> {ast.unparse(node.returns)}"
        for node in ast.parse(code).body
        if isinstance(node, ast.FunctionDef)
    }


def test_the_hook_reference_has_each_exact_signature():
    page = (DOCS / "hooks.md").read_text("utf-8")
    documented = signatures("".join(example["code"] for example in EXAMPLE.finditer(page)))
    assert documented == signatures(Path(hookspecs.__file__).read_text("utf-8"))
    assert set(documented) == set(HOOKS)


@pytest.mark.parametrize("module", ["cvkit", "cvkit.kit", "cvkit.testing", *PLUGINS])
def test_the_api_reference_has_each_public_name(module):
    pages = "".join(page.read_text("utf-8") for page in DOCS.glob("api/*.md"))
    paths = [path.rpartition(".") for path in render.documented(pages)]
    listed = {name for parent, _, name in paths if parent == module}
    older_names = {"Subject"}
    assert listed == set(getattr(import_module(module), "__all__", ())) - older_names


def test_the_api_reference_shows_no_private_constructor():
    pages = "".join(page.read_text("utf-8") for page in DOCS.glob("api/*.md"))
    assert not re.findall(r"[( ]_\w+: .*", pages)
    assert not re.findall(r"^(?:CVResult|RepeatedResult|Comparison|Training)\(", pages, re.M)


def test_the_tutorial_shows_each_of_its_modules():
    pages = "".join(page.read_text("utf-8") for page in DOCS.glob("plugin-*.md"))
    for module in DOCS.glob("tutorial/cvkit_tutorial/[!_]*.py"):
        assert f"<!-- code: {module.relative_to(DOCS).as_posix()}" in pages


def test_the_tutorial_uses_only_public_names():
    code = "".join(path.read_text("utf-8") for path in DOCS.glob("tutorial/cvkit_tutorial/*.py"))
    assert not re.findall(r"(?:from|import) cvkit\.(?!kit\b).*|\b(?!self)\w+\._\w+", code)


def test_the_tutorial_passes_its_own_tests_once_installed(tutorial):
    source, target = tutorial
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", source / "tests"],
        cwd=source.parent,
        env=os.environ | {"PYTHONPATH": str(target)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
