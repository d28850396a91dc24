"""The memory of `trainer=lbfgs` on ever more generated rows, without the data's mapped pages."""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser("scripts/benchmark lbfgs", description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[500_000, 5_000_000])
    for rows in parser.parse_args().rows:
        with tempfile.TemporaryDirectory() as folder:
            keys = ["model=logistic", "trainer=lbfgs", "trainer.max_steps=3", f"data.rows={rows}", "run_dir=run"]
            program, quietly = [sys.executable, "-m", "recsys"], {"cwd": folder, "stdout": subprocess.DEVNULL}
            subprocess.run([*program, "prepare", *keys], check=True, **quietly)
            process, peak = subprocess.Popen([*program, *keys, "tracking.mlflow=false"], **quietly), 0
            while process.poll() is None:
                status = Path(f"/proc/{process.pid}/status").read_text()
                peak = max([peak, *map(int, re.findall(r"RssAnon:\s+(\d+) kB", status))])
                time.sleep(0.02)
            speed = json.loads(Path(folder, "run/result.json").read_text())["rows_per_second"]
        print(f"{rows:>12,} rows {peak / 1024:8,.0f} MiB {speed:12,.0f} rows/s")


if __name__ == "__main__":
    main()
