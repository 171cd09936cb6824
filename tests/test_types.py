"""What a type checker makes of a user's script."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

PREAMBLE = """\
import cvkit
fit = object()
models = {"small": fit, "large": fit}
"""
TYPES = {
    "cvkit.cv(fit)": "CVResult",
    "cvkit.cv(fit, k='loo', criterion=['mse', 'mae'])['mae']": "CVResult",
    "cvkit.cv(fit, reps=1)": "CVResult",
    "cvkit.cv(fit, reps=5)": "RepeatedResult",
    "cvkit.cv(fit, reps=5).runs[0]": "CVResult",
    "cvkit.cv(fit).value": "float",
    "cvkit.validate(fit, None)": "CVResult",
    "cvkit.compare(models, k=5, seed=1)": "Comparison[CVResult]",
    "cvkit.compare(models)['small']": "CVResult",
    "cvkit.compare(models, reps=5)['small']": "RepeatedResult",
}
MISTAKES = {
    "cvkit.cv(fit).valeu": 'has no attribute "valeu"',
    "cvkit.cv(fit).runs": 'has no attribute "runs"',
    "cvkit.cv(fit, reps=5).valeu": 'has no attribute "valeu"',
    "cvkit.compare(models).bets": 'has no attribute "bets"',
    "cvkit.compare(models)['small'].valeu": 'has no attribute "valeu"',
    "cvkit.cv(fit, critrion='mae')": "[call-",
    "cvkit.compare(models, critrion='mae')": "[call-",
    "cvkit.cv(fit, method='refti')": "[call-",
    "cvkit.compar(models)": 'has no attribute "compar"',
}


@pytest.fixture(scope="module")
def messages(tmp_path_factory):
    """What mypy says of each expression, from one run."""
    folder = tmp_path_factory.mktemp("types")
    lines = [*(f"reveal_type({code})" for code in TYPES), *MISTAKES]
    (folder / "script.py").write_text(PREAMBLE + "\n".join(lines))
    done = subprocess.run(
        [sys.executable, "-m", "mypy", "--follow-imports=silent", "--config-file=", "script.py"],
        cwd=folder,
        # mypy cannot follow the import hook of an editable install.
        env=os.environ | {"MYPYPATH": str(Path(__file__).parents[1])},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1, done.stdout + done.stderr
    return {
        code: re.findall(rf"^script\.py:{line}: (.*)$", done.stdout, re.M)
        for line, code in enumerate([*TYPES, *MISTAKES], PREAMBLE.count("\n") + 1)
    }


@pytest.mark.parametrize(("code", "expected"), TYPES.items())
def test_a_call_has_its_own_type(messages, code, expected):
    without_modules = [re.sub(r"\w+\.", "", message) for message in messages[code]]
    assert without_modules == [f'note: Revealed type is "{expected}"']


@pytest.mark.parametrize(("code", "expected"), MISTAKES.items())
def test_a_mistake_is_caught(messages, code, expected):
    assert any(each.startswith("error:") and expected in each for each in messages[code])
