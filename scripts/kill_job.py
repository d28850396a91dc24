"""For scripts/check-kills: the whole job once in peace, and then again and again with SIGKILL at random moments.

Each command of a job gets one to three kills, and is then left to end. A kill comes at any moment of the time that the
command takes undisturbed, or else, since much of that is imports, soon after a later day begins to save a checkpoint.
It counts only if the command was still running. Half go to the command alone, and half to all of its processes.
"""

import argparse
import collections
import hashlib
import json
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

_SAVING = "trainer.checkpoint_every_steps=2"
JOB = {
    "auto": "auto +experiment=video_feed data.path=../feed/log run_dir=runs/week",
    "explain": "explain run_dir=runs/week split=test output=why",
    "day 8": f"continue_from=runs/week data.path=../feed/later/date=2024-01-08 run_dir=runs/8 {_SAVING}",
    "day 9": "continue_from=runs/8 data.path=../feed/later/date=2024-01-09 run_dir=runs/9",
    "export": "export run_dir=runs/9 output=model",
    "predict": "predict run_dir=runs/9 input=../feed/later/date=2024-01-09 output=scores.csv",
}
# Weights and optimizer state, and all else that later commands or a server read.
_FILES = (
    *("runs/*/checkpoints/*/*.rows", "runs/*/checkpoints/*/*.state", "runs/*/checkpoints/*/*.npz"),
    *("runs/*/encoding/*", "runs/*/id_counts/*", "runs/*/stored_events/**/*", "runs/*/seen.npz"),
    *("runs/week/experiment.yaml", "why/explain.json", "model/variables/*", "scores.csv"),
)
_CHECKPOINTS, _AFTER_SAVING_SECONDS = "runs/*/checkpoints/*", 0.5
_RESULTS = "status", "steps", "weights_step", "weights_digest", "valid", "test", "before"


def run(name: str, folder: Path, kill_after: float | None = None, group: bool = False, saved: bool = False) -> bool:
    """Returns whether it was killed. With `saved`, the seconds count from its first new checkpoint."""
    before = set(folder.glob(_CHECKPOINTS))
    with (folder / "output.log").open("a") as log:
        print(f"$ recsys {JOB[name]}    # killed after {kill_after} s", file=log, flush=True)
        command = [sys.executable, "-m", "recsys", *JOB[name].split()]
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log, start_new_session=True)
    while saved and process.poll() is None and set(folder.glob(_CHECKPOINTS)) <= before:
        time.sleep(0.01)
    try:
        process.wait(kill_after)
    except subprocess.TimeoutExpired:
        (os.killpg if group else os.kill)(process.pid, signal.SIGKILL)
    if (status := process.wait()) and not (status == -signal.SIGKILL and kill_after is not None):
        raise SystemExit(f"error: {name} ended with status {status}; see {folder / 'output.log'}")
    return bool(status)


def outcome(folder: Path) -> dict[str, object]:
    """Returns digests of what the job stored, and its metrics. Times and paths may differ, and are left out."""
    paths = (path for pattern in _FILES for path in folder.glob(pattern) if path.is_file())
    found: dict[str, object] = {
        str(path.relative_to(folder)): hashlib.sha256(path.read_bytes().replace(bytes(folder), b"")).hexdigest()
        for path in paths
    }
    for path in folder.glob("runs/*/result.json"):
        result = json.loads(path.read_text())
        found |= {f"{path.relative_to(folder)}: {key}": result.get(key) for key in _RESULTS}
    race = json.loads((folder / "runs/week/race/auto.json").read_text())
    return found | {"leaderboard": [(one["candidate"], one["valid"], one["won"]) for one in race["leaderboard"]]}


class Kills:
    """Runs jobs until `wanted` kills have been made. Several threads may call `disturb`."""

    def __init__(self, root: Path, wanted: int, seed: int) -> None:
        self.root, self.wanted, self.seed = root, wanted, seed
        self.made, self.differing = collections.Counter[str](), list[str]()
        self.seconds, self._lock = dict[str, float](), threading.Lock()
        (calm := root / "calm").mkdir()
        for name in JOB:
            start = time.monotonic()
            run(name, calm)
            self.seconds[name] = time.monotonic() - start
        self.expected = outcome(calm)

    def disturb(self, number: int) -> None:
        if self.made.total() >= self.wanted:
            return
        (folder := self.root / f"job-{number}").mkdir()
        generator, kills = random.Random(f"{self.seed} {number}"), 0
        for name in JOB:
            for _ in range(generator.randint(1, 3)):
                saved = name.startswith("day") and generator.random() < 0.7
                moment = generator.uniform(0, _AFTER_SAVING_SECONDS if saved else self.seconds[name])
                if not run(name, folder, moment, generator.random() < 0.5, saved):
                    break
                kills += 1
                with self._lock:
                    self.made[name] += 1
            else:
                run(name, folder)
        found = outcome(folder)
        others = sorted(key for key in found | self.expected if found.get(key) != self.expected.get(key))
        resumed = len(re.findall(r"^resumes +after step", (folder / "output.log").read_text(), re.MULTILINE)) - 1
        verdict = f"DIFFERS in {others}" if others else "the same bits"
        print(f"job {number}: {kills} kills, {resumed} starts from a checkpoint, {verdict}", flush=True)
        if others:
            self.differing.append(str(folder))
        else:
            shutil.rmtree(folder)


def main() -> None:
    parser = argparse.ArgumentParser("scripts/check-kills", description=__doc__)
    parser.add_argument("--kills", type=int, default=100, help="at least so many, in all")
    parser.add_argument("--seed", type=int, default=0, help="of the moments")
    parser.add_argument("--jobs", type=int, default=2, help="at once")
    parser.add_argument("--events-per-day", type=int, default=1000)
    options = parser.parse_args()
    root = Path(tempfile.mkdtemp(prefix="recsys-kills-")).resolve()
    generate = "generate", "output=feed", f"events_per_day={options.events_per_day}"
    subprocess.run([sys.executable, "-m", "recsys", *generate], cwd=root, check=True)
    kills = Kills(root, options.kills, options.seed)
    took = ", ".join(f"{name} {seconds:.0f} s" for name, seconds in kills.seconds.items())
    print(f"Undisturbed: {took}. {len(kills.expected)} files and figures are compared", flush=True)
    with ThreadPoolExecutor(options.jobs) as pool:
        list(pool.map(kills.disturb, range(options.kills)))
    print(f"{kills.made.total()} kills:", ", ".join(f"{name} {count}" for name, count in kills.made.items()))
    if kills.differing:
        raise SystemExit(f"error: other bits than {root / 'calm'} in {', '.join(kills.differing)}")
    shutil.rmtree(root)
    print("Every job ended with the same bits.")


if __name__ == "__main__":
    main()
