"""`recsys auto` against LightGBM and logistic regression: test AUC, calibration and time, on six public data sets.

`auto` gets the path and the label, and infers the columns' roles; for KuaiRand it also gets its two joins, its split by
date and the outcomes to ignore. The baselines get declared roles, with bags as a 0/1 column for each id. LightGBM has
its categorical columns and a rate of 0.05, and stops 50 rounds after its best validation AUC. scikit-learn's logistic
regression has one-hot ids, numbers in 32 quantiles, and C picked on validation rows. Both are installed apart, in
build/lightgbm. Avazu and MovieLens are split 70/10/20 at random for each seed.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from public_data import PROBLEMS, SPLIT_BY_SEED, Problem

HERE = Path(__file__).resolve().parent
PEER = HERE.parents[1] / "build/lightgbm/bin/python"


def baselines(problem: Problem, folder: Path) -> dict[str, float]:
    if not (path := folder / "baselines.json").exists():
        command = [PEER, HERE / "baselines.py", folder, json.dumps(problem.write(folder))]
        path.write_bytes(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    return {name: own["test"] for name, own in json.loads(path.read_bytes()).items()}


def ours(problem: Problem, seed: int, folder: Path) -> dict[str, Any]:
    """The time is that of the whole command, with a cache of its own."""
    if not (path := folder / "measured.json").exists():
        folder.mkdir(exist_ok=True)
        command = [sys.executable, "-m", "recsys", "auto", *problem.keys, f"seed={seed}", "run_dir=run"]
        start = time.perf_counter()
        with (folder / "output.log").open("w") as log:
            subprocess.run(command, cwd=folder, stdout=log, stderr=log, check=True)
        seconds, test = time.perf_counter() - start, json.loads((folder / "run/result.json").read_bytes())["test"]
        ratio = test["mean_prediction"] / test["mean_label"]
        path.write_text(json.dumps({"auto": test["auc"], "calibration": ratio, "seconds": seconds}))
    return dict(json.loads(path.read_bytes()))


def main() -> None:
    parser = argparse.ArgumentParser("scripts/benchmark accuracy", description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with one for each data set; public_data.py names the files")
    parser.add_argument("--sets", nargs="+", choices=PROBLEMS, default=list(PROBLEMS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--output", type=Path, default="outputs/accuracy", help="what it holds is not measured again")
    arguments = parser.parse_args()
    if not PEER.exists():
        subprocess.run([HERE.parent / "install-lightgbm"], check=True)
    leads = []
    for name in arguments.sets:
        rows = []
        for seed in arguments.seeds:
            split = seed if name in SPLIT_BY_SEED else 0
            (folder := arguments.output.resolve() / name / f"split-{split}").mkdir(parents=True, exist_ok=True)
            problem = PROBLEMS[name](arguments.data.resolve() / name, split, folder)
            rows.append(baselines(problem, folder) | ours(problem, seed, folder / f"seed-{seed}"))
        means = {key: statistics.fmean(row[key] for row in rows) for key in rows[0]}
        leads.append(means["auto"] - max(means["LightGBM"], means["logistic regression"]))
        figures = "  ".join(f"{key} {value:.{0 if key == 'seconds' else 4}f}" for key, value in means.items())
        print(
            f"{name:<10} {sum(map(len, problem.tables.values())):>8,} rows  {figures}  lead {leads[-1]:+.4f}",
            flush=True,
        )
    print(f"mean lead over the better baseline {statistics.fmean(leads):+.4f}")


if __name__ == "__main__":
    main()
