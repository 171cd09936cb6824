"""Print a Markdown table of timings."""

import argparse
import importlib
import os
import pkgutil
import warnings

os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1", RAYON_NUM_THREADS="1")

from benchmarks import harness, workloads

HEADER = ["Workload", "cvkit, s", "Peer", "Peer, s", "Ratio", "Target", "Largest gap", "Peak, MB"]


def main() -> None:
    suites = [module.name for module in pkgutil.iter_modules(workloads.__path__)]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(suites)}; by default all")
    parser.add_argument("-k", default="", help="only workloads whose name holds this text")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    print(f"| {' | '.join(HEADER)} |\n{'|---' * len(HEADER)}|")
    for suite in arguments.suites or suites:
        importlib.import_module(f"{workloads.__name__}.{suite}")
        for each in harness.WORKLOADS:
            if each.suite == suite and arguments.k in each.name:
                try:
                    cells = harness.measure(each)
                except FileNotFoundError as error:
                    cells = [each.name, "", f"needs {error.filename}", *[""] * 5]
                print(f"| {' | '.join(cells)} |", flush=True)


main()
