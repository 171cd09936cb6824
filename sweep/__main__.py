"""Run the sweep, and list each seed on which cvkit and its reference disagree."""

import argparse
import os
import sys
from collections import Counter

os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1")

from sweep.harness import SUITES, Trial, trials


def tally(trial: Trial, seeds: range) -> Counter[str]:
    counts: Counter[str] = Counter()
    for seed in seeds:
        try:
            counts["agree" if trial.compares(seed) else "have no reference"] += 1
        except Exception as error:
            counts["disagree"] += 1
            print(f"{trial.name}, seed {seed}: {error!r:.300}", flush=True)
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m sweep", description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(SUITES)}; by default all")
    parser.add_argument("-k", default="", help="only trials whose name holds this text")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=100, help="data sets for each trial")
    arguments = parser.parse_args()
    seeds = range(arguments.first, arguments.first + arguments.count)
    total: Counter[str] = Counter()
    for suite in arguments.suites or SUITES:
        for trial in trials(suite):
            if arguments.k in trial.name:
                counts = tally(trial, seeds)
                print(f"{trial.name}: {dict(counts)}", flush=True)
                total += counts
    print(f"In all: {dict(total)}")
    sys.exit(total["disagree"] > 0)


main()
