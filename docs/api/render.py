"""The parts of the manual that are copied from the source, so that pages read without a site.

A page marks each part with two comments, and `refreshed` writes what is between them:

    <!-- api: cvkit.cv cvkit.compare -->      signatures and docstrings
    <!-- code: tutorial/file.py section -->   a file under docs/, or a marked section of it
    <!-- end -->
"""

import builtins
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import griffe

ROOT = Path(__file__).resolve().parents[2]
PART = re.compile(r"^(<!-- (api|code): (.*?) -->\n).*?^<!-- end -->$", re.M | re.S)
# These come from a function or a class method, so their constructors are not shown.
MADE_BY_CVKIT = re.compile(
    r"\w*Results?|Basis|Binding|ClaimedModel|Comparison|InnerScore|MatrixFit|PenaltyPath|Predictors"
    r"|StatsmodelsFit|SubsetTable|Training"
)
WIDTH = 88


def refreshed(page: str) -> str:
    """The page's text, with each marked part as the source now has it."""

    def written(part: re.Match[str]) -> str:
        opening, kind, names = part[1], part[2], part[3].split()
        body = _code(*names) if kind == "code" else "\n\n".join(map(_entry, names))
        return f"{opening}{body}\n<!-- end -->"

    return PART.sub(written, page)


def documented(page: str) -> list[str]:
    """The names that the page has entries for."""
    return [name for part in PART.finditer(page) if part[2] == "api" for name in part[3].split()]


def _code(name: str, section: str | None = None) -> str:
    path = ROOT / "docs" / name
    text = path.read_text("utf-8")
    if section:
        text = text.split(f"[start:{section}]")[1].split(f"# --8<-- [end:{section}]")[0]
    return f"```{'toml' if path.suffix == '.toml' else 'python'}\n{text.strip()}\n```"


@cache
def _packages() -> griffe.ModulesCollection:
    folders = [path.parent for path in ROOT.glob("plugins/*/cvkit_*/py.typed")]
    paths = [ROOT, *(folder.parent for folder in folders)]
    loader = griffe.GriffeLoader(search_paths=paths, docstring_parser="google")
    for package in ("cvkit", *(folder.name for folder in folders)):
        loader.load(package)
    return loader.modules_collection


@cache
def _exported() -> set[str]:
    modules = [*_packages().members.values(), _packages()["cvkit.kit"]]
    return {str(name) for module in modules for name in module.exports or ()}


def _target(item: Any) -> Any:
    return item.final_target if item.is_alias else item


def _entry(path: str) -> str:
    item, name = _target(_packages()[path]), path.rpartition(".")[2]
    heading = f'<a id="{path}"></a>\n\n### `{name}`'
    if item.is_attribute:
        parts = [_fenced(_typed(name, None, item.value)), *_prose(item)]
    elif item.is_function:
        parts = [_fenced(_signature(name, item)), *_prose(item)]
    else:
        parts = [*_declaration(name, item), *_prose(item), *_members(item)]
    return "\n\n".join([heading, *parts])


def _fenced(code: str) -> str:
    return f"```py\n{code}\n```"  # the tests run only the blocks that are marked "python"


def _parameters(function: Any) -> list[str]:
    kinds, listed = griffe.ParameterKind, []
    for each in function.parameters:
        if each.name in ("self", "cls"):
            continue
        if each.kind is kinds.keyword_only and not any(text.startswith("*") for text in listed):
            listed.append("*")
        stars = {kinds.var_positional: "*", kinds.var_keyword: "**"}.get(each.kind, "")
        listed.append(_typed(stars + each.name, each.annotation, None if stars else each.default))
    return listed


def _typed(name: str, annotation: Any, default: Any) -> str:
    text = name if annotation is None else f"{name}: {annotation}"
    text = text if default is None else f"{text} = {default}"
    return re.sub(r"'([^'\"]*)'", r'"\1"', text)  # griffe writes single quotes, and ruff double


def _signature(name: str, function: Any) -> str:
    returns = "" if function.name == "__init__" else f" -> {function.returns}"
    return _call(name, _parameters(function), returns)


def _call(name: str, parameters: list[str], returns: str = "") -> str:
    if len(line := f"{name}({', '.join(parameters)}){returns}") <= WIDTH:
        return line
    return "\n".join([f"{name}(", *(f"    {each}," for each in parameters), f"){returns}"])


def _public(item: Any) -> dict[str, Any]:
    """A class's members, with those that it inherits from a class that has no entry."""
    members = dict(item.members)
    for base in item.mro():
        if base.name in _exported():
            break
        members |= {name: each for name, each in base.members.items() if name not in members}
    return {name: _target(each) for name, each in members.items() if not name.startswith("_")}


def _declaration(name: str, item: Any) -> Iterator[str]:
    """The constructor, unless only cvkit calls it, and the class variables."""
    fields = {n: each for n, each in _public(item).items() if each.is_attribute}
    constructor = item.all_members.get("__init__") or item.members.get("__new__")
    bases, lines = [str(base) for base in item.bases], []
    if "NamedTuple" in bases:
        declared = [each for each in fields.values() if "property" not in each.labels]
        lines = [_call(name, [_typed(each.name, each.annotation, each.value) for each in declared])]
    elif not MADE_BY_CVKIT.fullmatch(name):
        taken = [] if constructor is None else _parameters(_target(constructor))
        lines = [_call(name, taken)] if taken else []
        lines += [
            _typed(f"{name}.{each.name}", each.annotation, each.value)
            for each in fields.values()
            if "class-attribute" in each.labels
            and not any(text.startswith(f"{each.name}:") for text in taken)
        ]
    if lines:
        yield _fenced("\n".join(lines))
    for base in bases:
        if (parent := base.rpartition(".")[2]) in _exported() or hasattr(builtins, parent):
            yield f"It is a subclass of `{parent}`."


def _members(item: Any) -> Iterator[str]:
    properties, methods = [], []
    inherited = {name for base in item.mro() if base.name in _exported() for name in base.members}
    for name, each in _public(item).items():
        if not each.docstring and name in inherited:  # the parent's entry describes it
            continue
        if "property" in each.labels:
            label = _typed(name, each.annotation, None)
            properties.append(_bullet(f"`{label}`", list(_prose(each))))
        elif each.is_function:
            on_class = each.labels & {"classmethod", "staticmethod"}
            called = f"{item.name}.{name}" if on_class else name
            label = f"`{called}({', '.join(_parameters(each))}) -> {each.returns}`"
            label += " (required)" if "abstractmethod" in each.labels else ""
            methods.append(_bullet(label, list(_prose(each))))
    for title, bullets in (("Properties", properties), ("Methods", methods)):
        if bullets:
            yield f"**{title}**\n\n" + "\n".join(bullets).rstrip()


def _bullet(label: str, paragraphs: list[str]) -> str:
    if not paragraphs:
        return f"- {label}"
    text = re.sub(r"\n(?=.)", "\n    ", f"- {label}: " + "\n\n".join(paragraphs))
    return f"{text}\n" if "\n\n" in text else text  # or the next bullet would run on


def _prose(item: Any) -> Iterator[str]:
    """The docstring, as paragraphs and lists."""
    sections = item.docstring.parse(warnings=False) if item.docstring else ()
    for section in sections:
        kind = section.kind.value
        if kind == "text":
            yield _plain(section.value)
        elif kind == "examples":
            yield from (f"```pycon\n{text}\n```" for _, text in section.value)
        elif kind == "returns":
            yield "**Returns**\n\n" + _plain(" ".join(each.description for each in section.value))
        elif kind in ("parameters", "attributes", "raises"):
            bullets = [
                _bullet(f"`{getattr(each, 'name', each.annotation)}`", [_plain(each.description)])
                for each in section.value
            ]
            yield f"**{kind.capitalize()}**\n\n" + "\n".join(bullets).rstrip()
        else:
            raise ValueError(f"The docstring of {item.path} has a section of {kind}. Use prose.")


def _plain(text: str) -> str:
    return text.replace("``", "`")
