"""The framework: ownership, discovery and the command."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
import statsmodels.formula.api as smf
from support import cycle, has_note
from toy import Slope, SlopeFolds, Toy, variant

import cvkit
from cvkit import cli, hookimpl
from cvkit.models.binding import HOOKS


def test_four_hooks_make_a_model_plugin(data, register):
    register(Toy)
    got = cvkit.cv(Slope.of(data), clusters="site")
    want = cvkit.cv(smf.ols("y ~ 0 + x", data).fit(), clusters="site")
    assert (got.value, got.adjusted, got.se) == pytest.approx((want.value, want.adjusted, want.se))
    assert (got.method, got.fold_coefficients) == ("refit", None)


def test_folds_that_a_solver_declines_are_refitted(data, register):
    class Timid(SlopeFolds):
        def solve(self, folds):
            declined = np.arange(len(folds)) % 2 == 1
            slopes = np.where(declined, 99, self.slopes(folds))
            return cvkit.Solution(
                lambda kind, block: np.outer(slopes, self.x[block]), declined=declined
            )

    register(variant(fold_solver=lambda self, data: Timid(data)))
    fast, slow = (cvkit.cv(Slope.of(data), seed=1, method=m) for m in ("auto", "refit"))
    assert (fast.value, fast.adjusted) == pytest.approx((slow.value, slow.adjusted))
    assert "fast; 5 folds refitted" in str(fast)


def test_only_the_owner_answers_for_a_model(fit, register):
    want = cvkit.cv(fit, seed=1, method="refit").value
    register(variant(predict=lambda self, data: np.zeros(len(data))))
    assert cvkit.cv(fit, seed=1, method="refit").value == want


def test_a_tie_is_an_error_that_plugin_settles_and_a_higher_tier_wins(data, register):
    register(Toy(), "one")
    register(variant(predict=lambda self, data: 0 * data.x), "two")
    with pytest.raises(cvkit.PluginError, match=r"'one' and 'two'.*plugin="):
        cvkit.cv(Slope.of(data))
    assert cvkit.cv(Slope.of(data), plugin="two").value == pytest.approx((data.y**2).mean())

    class First(Toy):
        @hookimpl(tryfirst=True)
        def cvkit_describe(self, model):
            return cvkit.ModelInfo(model.data, name="first")

    register(First)
    assert "of first" in str(cvkit.cv(Slope.of(data)))


def test_a_bystanders_bug_does_not_stop_the_owner(fit, register):
    register(variant(describe=lambda self, model: model.no_such_thing))
    with pytest.warns(cvkit.CVWarning, match="'Variant' failed"):
        assert cvkit.cv(fit).n == 60


def test_the_core_averages_over_a_plugins_absent_levels(data, register):
    data.loc[0, "g"] = "lone"
    register(
        variant(
            describe=lambda self, model: (
                cvkit.ModelInfo(data, factors=("g",), template=0) if model == "means" else None
            ),
            refit=lambda self, data: data.groupby("g").y.mean(),
            predict=lambda self, model, data: model[data.g].to_numpy(),
        )
    )
    with pytest.warns(cvkit.CVWarning):
        result = cvkit.cv("means", folds=cycle(60))
    assert result.predictions[0] == pytest.approx(data.y[cycle(60) != 0].mean())
    assert has_note(result, "level of g", "'lone'", "fold 0")


def test_stepwise_works_through_the_hooks(data, register):
    def estimates(self, model):
        return cvkit.Estimates(model["fit"].params, model["fit"].llf)

    formula = "y ~ x + z + w"
    register(
        variant(
            describe=lambda self, model: (
                cvkit.ModelInfo(data, formula=formula, template=0) if model is ... else None
            ),
            refit=lambda self, data, formula: {"fit": smf.ols(formula, data).fit()},
            predict=lambda self, model, data: model["fit"].predict(data),
            estimates=estimates,
        )
    )
    got, want = (
        cvkit.cv(m, k=3, seed=1, select="stepwise") for m in (..., smf.ols(formula, data).fit())
    )
    assert list(got.selections) == list(want.selections)
    assert got.value == pytest.approx(want.value)


def test_catalogues(fit, register):
    register(
        variant(
            criteria=lambda self: {"worst": lambda y, yhat: abs(y - yhat).max()},
            selection_procedures=lambda self: {
                "nothing": lambda: lambda training: training.with_terms([])
            },
        )
    )
    assert cvkit.cv(fit, criterion="worst", select="nothing").full == pytest.approx(
        abs(fit.model.endog - fit.model.endog.mean()).max()
    )


@pytest.mark.parametrize(
    ("plugin", "message"),
    [
        (variant(predcit=lambda self: 0), "Did you mean cvkit_predict"),
        (variant(refit=lambda self, frame: 0), "frame"),
        (type("Unmarked", (Toy,), {"cvkit_estimates": lambda self: 0}), "cvkit.hookimpl"),
        (variant(criteria=lambda self: {"bare": 3}), "cvkit.Criterion"),
        (
            variant(describe=lambda self, model: cvkit.ModelInfo(model.data, formula="y ~ x")),
            "ignores the argument 'formula'",
        ),
        (variant(describe=lambda self: True), "must return cvkit.ModelInfo"),
        (variant(refit=lambda self: None), "returned None"),
        (variant(predict=lambda self: [1.0]), r"shape \(1,\)"),
        (type("Partial", (), {"cvkit_describe": Toy.cvkit_describe}), "lacks cvkit_response"),
    ],
)
def test_a_faulty_plugin_fails_at_once(data, register, plugin, message):
    with pytest.raises(cvkit.PluginError, match=message):
        register(plugin)
        cvkit.cv(Slope.of(data))


def test_every_hook_is_implemented_by_something_that_is_tested():
    used = {
        hook
        for plugin in cvkit.plugins()
        if plugin.distribution is not None
        for hook in plugin.binding.hooks
    }
    assert used == set(HOOKS)


def python(*arguments, path=""):
    done = subprocess.run(
        [sys.executable, *arguments],
        capture_output=True,
        text=True,
        env=os.environ | {"PYTHONPATH": str(path)},
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_a_new_plugin_installs_and_works_beside_a_broken_entry_point(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cli.main(["new-plugin", "my_line"])
    project = Path("cvkit-my-line/pyproject.toml")
    project.write_text(
        project.read_text().replace("my-line =", 'broken = "no_such_module"\nmy-line =')
    )
    site = tmp_path / "site"
    python(
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-build-isolation",
        "--no-index",
        "--target",
        site,
        "./cvkit-my-line",
    )

    assert "2 passed" in python("-m", "pytest", "cvkit-my-line", path=site)
    script = """
        import warnings, cvkit, cvkit.cli
        cvkit.cli.main(["plugins"])
        with warnings.catch_warnings(record=True) as caught:
            try:
                cvkit.cv(3)
            except cvkit.UnsupportedModelError as error:
                print("error:", error)
        print("warning:", caught[0].message)
    """
    printed = python("-c", textwrap.dedent(script), path=site)
    for expected in [
        "my-line (cvkit-my-line 0.1.0)\n  hooks: cvkit_describe",
        "criteria: my_line_loss",
        "procedures: stepwise",
        "failed to load: ModuleNotFoundError",
        "error: No plugin supports int. The plugin 'broken'",
        "warning: The plugin 'broken'",
    ]:
        assert expected in printed


@pytest.mark.parametrize("name", ["taken", "../up", "core", 'a"b'])
def test_new_plugin_never_overwrites_or_strays(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    Path("cvkit-taken").mkdir()
    with pytest.raises(SystemExit, match=r"Nothing was written|cannot name"):
        cli.main(["new-plugin", name])
    assert [path.name for path in tmp_path.rglob("*")] == ["cvkit-taken"]


def test_imports_stay_light():
    heavy = "{'scipy', 'patsy', 'statsmodels', 'joblib', 'matplotlib', 'tqdm', 'sklearn', 'numba'}"
    report = f"print(sorted({heavy} & set(sys.modules)))"
    printed = python("-c", f"import sys, cvkit; {report}; cvkit.plugins(); {report}")
    assert printed.splitlines() == ["[]", "['patsy', 'scipy']"]
