"""The ``cvkit`` command."""

import argparse
import re
import sys
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from string import Template

import importlib_metadata

from cvkit import __version__
from cvkit.models import registry

_SCAFFOLD = {
    "pyproject.toml": "pyproject.toml",
    "README.md": "README.md",
    "plugin.py": "$module/__init__.py",
    "test_plugin.py": "tests/test_$module.py",
}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="cvkit", description="Manage cvkit's plugins.")
    parser.add_argument("--version", action="version", version=f"cvkit {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("plugins", help="list each plugin, what it offers, and any load error")
    new = commands.add_parser("new-plugin", help="write a plugin package with its own tests")
    new.add_argument("name", help="such as ridge, for the folder cvkit-ridge")
    chosen = parser.parse_args(arguments)
    if chosen.command == "plugins":
        print("\n".join(map(describe, registry.plugins())))
    else:
        new_plugin(chosen.name)


def describe(plugin: registry.Plugin) -> str:
    """A plugin's entry in the list."""
    origin = "registered"
    if plugin.distribution is not None:
        found = importlib_metadata.distributions(name=plugin.distribution)
        origin = " ".join([plugin.distribution, *{each.version for each in found}])
    offers = {
        "hooks": plugin.binding.hooks if plugin.binding else (),
        "criteria": plugin.criteria,
        "procedures": plugin.procedures,
        "schemes": plugin.schemes,
        "failed to load": [plugin.error] if plugin.error else (),
    }
    lines = [f"  {label}: {', '.join(names)}" for label, names in offers.items() if names]
    return "\n".join([f"{plugin.name} ({origin})", *lines])


def new_plugin(given: str) -> None:
    """Write the package ``cvkit-NAME`` in the current folder."""
    name = re.sub("^cvkit-", "", given.lower().replace("_", "-"))
    if not re.fullmatch("[a-z0-9]+(-[a-z0-9]+)*", name) or name in ("core", "cvkit"):
        sys.exit(
            f"{given!r} cannot name a plugin. Use letters, digits and hyphens, as in my-model, "
            "and neither 'core' nor 'cvkit'."
        )
    words = {
        "name": name,
        "key": name.replace("-", "_"),
        "module": f"cvkit_{name.replace('-', '_')}",
    }
    folder = Path(f"cvkit-{name}")
    try:
        folder.mkdir()
    except OSError as error:
        sys.exit(f"Nothing was written: {folder}: {error.strerror}. Use another name or folder.")
    for template, target in _SCAFFOLD.items():
        text = resources.files("cvkit").joinpath(f"scaffold/{template}.template").read_text("utf-8")
        path = folder / Template(target).substitute(words)
        path.parent.mkdir(exist_ok=True)
        path.write_text(Template(text).substitute(words), "utf-8")
    print(f"Wrote {folder}. To install and test it:")
    print(f"  pip install -e './{folder}[test]'\n  pytest {folder}")
