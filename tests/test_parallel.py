"""Workers, progress and interruption."""

import io
import os
import signal
import subprocess
import sys
import time
import warnings

import joblib
import numpy as np
import psutil
import pytest
import statsmodels.formula.api as smf
import threadpoolctl
from distributed import Client, LocalCluster
from support import line

import cvkit
from cvkit.fitting import progress


def everything(*arguments, **options):
    with warnings.catch_warnings(record=True, action="always") as caught:
        result = cvkit.cv(*arguments, seed=1, **options)
    return (
        str(result),
        result.to_frame().to_json(double_precision=13),
        [str(w.message) for w in caught],
    )


TERMS, POWER = ["np.log(z)", "I(z ** POWER)", "softened(x)"], 1.5


def softened(values):
    return values / (1 + abs(values))


def awkward_calls():
    def bend(values):
        return np.tanh(values)

    def noisy(train):
        warnings.warn("careful", UserWarning, stacklevel=1)
        return smf.ols(f"y ~ {' + '.join(TERMS)}", train).fit()  # globals that only a string names

    def lottery(training):
        return training.with_terms(training.rng.choice(training.terms, 2, replace=False).tolist())

    data = line().assign(g=["lone"] + ["a", "b"] * 29 + ["a"])
    fit = smf.ols("y ~ bs(bend(x), df=4) + g + z", data).fit()
    return [
        ((fit,), {"criterion": cvkit.casewise(lambda y, yhat: abs(y - yhat))}),
        ((fit,), {"select": [lottery, "stepwise"], "reps": 2}),
        ((noisy, data), {"response": "y"}),
        ((smf.logit("event ~ x", line(1100)).fit(disp=0),), {"k": "loo"}),
    ]


@pytest.mark.parametrize("backend", ["loky", "threading"])
def test_numbers_notes_and_warnings_do_not_depend_on_the_workers(backend):
    for arguments, options in awkward_calls():
        with joblib.parallel_config(backend):
            assert everything(*arguments, n_jobs=2, **options) == everything(
                *arguments, n_jobs=1, **options
            )


def test_workers_get_registered_plugins_one_thread_and_one_copy_of_the_data(
    data, register, tmp_path
):
    class Counted:
        def __reduce__(self):
            with open(tmp_path / "pickled", "a") as log:
                log.write("x")
            return int, ()

    class Plugin:
        parcel = Counted()

        @cvkit.hookimpl
        def cvkit_describe(self, model):
            return cvkit.ModelInfo(data) if model == "mine" else None

        @cvkit.hookimpl
        def cvkit_response(self, data):
            return data.y

        @cvkit.hookimpl
        def cvkit_refit(self):
            return "fitted"

        @cvkit.hookimpl
        def cvkit_predict(self, data):
            threads = max(each["num_threads"] for each in threadpoolctl.threadpool_info())
            return np.full(len(data), os.getpid() * threads)

    register(Plugin)
    with joblib.parallel_config("loky", inner_max_num_threads=4):
        seen = set(cvkit.cv("mine", n_jobs=2, k=30).predictions)
    assert seen <= {child.pid for child in psutil.Process().children()}
    assert (tmp_path / "pickled").read_text() == "x"


def test_a_workers_failure_names_its_fold(data):
    def fussy(train):
        return smf.ols("y ~ x", train.drop(index=0)).fit()

    with pytest.raises(cvkit.FoldError, match="Fold 0 failed"):
        cvkit.cv(fussy, data, response="y", k="loo", n_jobs=2)


def test_a_dask_cluster_gives_the_same_even_if_a_worker_dies(data, tmp_path):
    here, mark = os.getpid(), tmp_path / "killed"

    def deadly(train):
        if os.getpid() != here and 30 not in train.index and not mark.exists():
            mark.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return smf.ols("y ~ x", train).fit()

    calls = [*awkward_calls()[:3], ((deadly, data), {"response": "y", "k": "loo"})]
    want = [everything(*arguments, **options) for arguments, options in calls]
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with cluster, Client(cluster), joblib.parallel_config("dask"):
        assert [everything(*arguments, **options) for arguments, options in calls] == want
    assert mark.exists()


SLOW = """
import os, pathlib, sys, time, pandas, cvkit

def slow(train):
    if len(train) < 40:
        pathlib.Path(sys.argv[1], str(os.getpid())).touch()
        time.sleep(600)
    return lambda test: test.x

try:
    cvkit.cv(slow, pandas.DataFrame({"x": range(40), "y": 0}), response="y", n_jobs=2)
except KeyboardInterrupt:
    print("stopped", flush=True)
    sys.stdin.read()
"""


def test_ctrl_c_leaves_no_worker_behind(tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    # A shell's background job inherits a SIGINT that is ignored.
    script = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)" + SLOW
    with subprocess.Popen([sys.executable, "-c", script, tmp_path], **pipes) as process:
        while len(list(tmp_path.iterdir())) < 2 and process.poll() is None:
            time.sleep(0.1)
        workers = [psutil.Process(int(path.name)) for path in tmp_path.iterdir()]
        process.send_signal(signal.SIGINT)
        assert process.stdout.readline() == "stopped\n"
        assert psutil.wait_procs(workers, timeout=30)[1] == []


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("show", "stream", "patience", "shown"),
    [
        ("auto", Terminal, 0, True),
        ("auto", Terminal, np.inf, False),
        ("auto", io.StringIO, 0, False),
        (False, Terminal, 0, False),
        (True, io.StringIO, np.inf, True),
    ],
)
def test_the_bar_needs_a_slow_run_and_a_watcher(fit, monkeypatch, show, stream, patience, shown):
    monkeypatch.setattr(progress, "_PATIENCE", patience)
    monkeypatch.setattr(sys, "stderr", stream())
    cvkit.cv(fit, method="refit", progress=show)
    assert ("Cross-validating" in sys.stderr.getvalue()) == shown
