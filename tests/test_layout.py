"""Plugins, the built-in ones too, have no private entrance."""

import ast
import importlib
import tomllib
from pathlib import Path

import pytest

import cvkit
from cvkit import kit

TOP = Path(__file__).parents[1]
PUBLIC = {"cvkit": {*cvkit.__all__, "kit"}, "cvkit.kit": set(kit.__all__)}
PACKAGES = [
    TOP / "cvkit/builtin",
    *(path.parent for path in TOP.glob("plugins/*/cvkit_*/py.typed")),
]


def uses(path):
    """Each module of the core that a file reaches into, and the name that it takes."""
    source = path.read_text("utf-8")
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.ImportFrom(module=str(module)) if module.partition(".")[0] == "cvkit":
                yield from ((module, alias.name) for alias in node.names)
            case ast.Attribute(value=ast.Name(id="cvkit")):
                yield "cvkit", node.attr
            case ast.Attribute(value=ast.Name(id="kit")) if (
                "from cvkit_mixed import kit" not in source
            ):
                yield "cvkit.kit", node.attr


@pytest.mark.parametrize("package", PACKAGES, ids=lambda path: path.name)
def test_plugins_use_only_public_names(package):
    private = [
        (path.name, module, name)
        for path in package.rglob("*.py")
        for module, name in uses(path)
        if name not in PUBLIC.get(module, ())
        and not (package.name == "builtin" and module.startswith("cvkit.builtin"))
    ]
    assert private == []


@pytest.mark.parametrize("package", [TOP / "cvkit", *PACKAGES[1:]], ids=lambda path: path.name)
def test_every_package_has_the_version_of_the_core(package):
    project = tomllib.loads((package.parent / "pyproject.toml").read_text("utf-8"))["project"]
    own = getattr(importlib.import_module(package.name), "__version__", project["version"])
    assert own == project["version"] == cvkit.__version__
