"""How often each 95% interval covers the true figure of the model in hand.

Run ``python -m benchmarks.coverage [TABLE ...]``. Every data set and every split is seeded.
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from benchmarks.coverage.tables import TABLES, Setting


def covers(setting: Setting, seed: int) -> dict[str, float]:
    """For each column, whether the interval covers. One that is withheld does not count."""
    with warnings.catch_warnings(action="ignore"):
        trial = setting.run(setting.draw(np.random.default_rng([2, seed])), seed)
    return {
        column: np.nan if limits is None else float(limits[0] <= truth <= limits[1])
        for column, (limits, truth) in trial.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.coverage", description=__doc__)
    parser.add_argument("tables", nargs="*", help=f"any of {', '.join(TABLES)}; by default all")
    parser.add_argument("--jobs", type=int, default=1, help="the number of workers")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of runs")
    options = parser.parse_args()
    for title in options.tables or TABLES:
        rows = {}
        for setting in TABLES[title]:
            seeds = range(max(1, round(setting.runs * options.scale)))
            trials = pd.DataFrame(
                Parallel(options.jobs)(delayed(covers)(setting, seed) for seed in seeds)
            )
            shares = trials.mean().map(lambda share: "none" if np.isnan(share) else f"{share:.1%}")
            rows[setting.name] = {"Runs": f"{len(seeds):,}", **shares}
        table = pd.DataFrame.from_dict(rows, orient="index").fillna("").reset_index(names="Setting")
        for cells in [table.columns, ["---"] * table.shape[1], *table.to_numpy()]:
            print(f"| {' | '.join(cells)} |")
        print(flush=True)


if __name__ == "__main__":
    main()
