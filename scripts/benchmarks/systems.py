"""Times training systems on the same batches and cores. Each lives in its own process, and they take turns.

A ratio is the median over the rounds of the ratio within a round, so that a machine whose speed drifts cancels out.

The published figures took 9 rounds of kaggle, 7 of multihot, and 5 of dense_demo with --systems torchrec_tuned. Those
under RECSYS_ISA=avx2, which holds the peer and the floor to AVX2 too, took 5; the peak was then 155 GFLOPS, and the
compiled peer crashed. With `-- trainer.precision=mixed_bfloat16` the peer gets autocast.

Ids follow Zipf's law with exponent 1, scattered over each table. DLRM's bottom MLP is 512-256-64-16 for kaggle and
512-256-64 for multihot, and its top 512-256-1. Our kernels skip zeros, so our model first trains for an epoch; 65 to
85% of a bottom MLP's outputs are then zero, and 31 to 58% of the others.

The peer is TorchRec's DLRM blocks on FBGEMM's fused CPU tables. It gets huge pages and our allocator settings, and its
ids are laid out before any timing. The tuned peer has MKL's test of the processor's vendor overridden.

Warm hash tables hold only the keys that occur, which lie closer together than in a static table. Each run of the whole
command is timed between two epochs of bare steps, many seconds apart.
"""

import argparse
import contextlib
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from spread import spread
from worker import Workload

from recsys.composition import compose
from recsys.data.sources import open_data

HERE = Path(__file__).resolve().parent
PEER_PYTHON = HERE.parents[1] / "build/torchrec/bin/python"
WORKLOADS = {
    "kaggle": "dlrm_benchmark_kaggle",
    "multihot": "dlrm_benchmark_multihot",
    "dense_demo": "dense_demo_benchmark",
}
# Systems that fit in 24 GiB together. `sok` is in every heat, as the reference.
HEATS = [
    ["torchrec", "torchrec_tuned", "torchrec_compiled", "floor"],
    ["tf", "sok_bfloat16", "matmul"],
    ["sok_hash", "sok_hash_lru", "sok_small"],
    ["keras"],
    ["command"],
]
SCRIPTS = {"torchrec": "peer.py", "matmul": "stock.py", "keras": "stock.py", "floor": "floor.py"}  # by the first word
# The peer gets what our process sets up for itself: huge pages, and freed memory kept for the next step.
PEER_ENVIRONMENT = {
    "THP_MEM_ALLOC_ENABLE": "1",
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(512 << 20),
    "MALLOC_TOP_PAD_": str(64 << 20),
}
if os.environ.get("RECSYS_ISA") == "avx2":  # then the peers do without AVX-512 too
    PEER_ENVIRONMENT |= dict.fromkeys(["MKL_ENABLE_INSTRUCTIONS", "FBGEMM_ENABLE_INSTRUCTIONS"], "AVX2")
    PEER_ENVIRONMENT |= {"ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2", "LIBXSMM_TARGET": "hsw"}
MOST_BATCHES = 256


def fast_mkl(folder: Path) -> dict[str, str]:
    """PyTorch's MKL keeps its fastest code for Intel's processors. Under these variables it takes any for one."""
    source, library = "int mkl_serv_intel_cpu_true(void) { return 1; }", folder / "any_vendor.so"
    if not library.exists():
        subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=source, text=True, check=True)
    return {"LD_PRELOAD": str(library)}


class System:
    def __init__(self, name: str, folder: Path) -> None:
        self._name, self._log = name, folder / f"{name}.log"
        shutil.rmtree(folder / f"run-{name}", ignore_errors=True)
        python, environment = (PEER_PYTHON, PEER_ENVIRONMENT) if "torchrec" in name else (sys.executable, {})
        environment = environment | (fast_mkl(folder) if name.startswith("torchrec_") else {})
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [python, HERE / SCRIPTS.get(name.split("_")[0], "ours.py"), folder, name],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                env=os.environ | environment,
            )
        self.measures = json.loads(self._answer())
        for measure in set(self.measures) - {"epoch"}:  # the first call compiles, and the next ones warm the allocator
            self.time(measure, 0)
            self.time(measure, 0.5)

    def time(self, measure: str, seconds: float) -> float:
        print(measure, seconds, file=self.process.stdin, flush=True)
        return float(self._answer())

    def note(self, name: str) -> str:
        print(name, file=self.process.stdin, flush=True)
        return self._answer().strip()

    def _answer(self) -> str:
        if line := self.process.stdout.readline():
            return line
        sys.exit(f"{self._name} ended with code {self.process.wait()}:\n{self._log.read_text()[-3000:]}")


@contextlib.contextmanager
def running(name: str, folder: Path) -> Iterator[System]:
    system = System(name, folder)
    with system.process:
        try:
            yield system
        finally:
            system.process.kill()


def write_workload(overrides: list[str], folder: Path) -> Path:
    """Writes what the systems need to know, and the batches that they all train on. Returns the data's folder."""
    settings = compose(overrides)
    data, model, size = open_data(settings.data, print), settings.model, settings.trainer.global_batch_size
    train, features = data.datasets["train"], data.schema.features
    count = min(MOST_BATCHES, train.rows // size)
    rows = train.take(np.arange(count * size))
    arrays = {"labels": rows.labels, "dense": rows.dense, "ids": rows.ids}
    np.savez(folder / "batches.npz", **{k: v.reshape(count, size, *v.shape[1:]) for k, v in arrays.items()})
    pooled, width = hasattr(model, "bottom_hidden"), model.embedding_dim
    top_input = width + len(features) * (len(features) + 1) // 2 if pooled else width * data.schema.id_columns
    workload = {
        "overrides": overrides,
        "table_sizes": [feature.size for feature in features],
        "bag_lengths": [feature.length for feature in features],
        "pooled": pooled,
        "width": width,
        "bottom": [data.schema.dense_features, *model.bottom_hidden, width] if pooled else [],
        "top": [top_input, *model.top_hidden, 1],
        "batch_size": size,
        "lr": settings.optimizer.lr,
        "bfloat16": settings.trainer.precision == "mixed_bfloat16",
    }
    (folder / "workload.json").write_text(json.dumps(workload))
    return data.folder


def report(name: str, measure: str, seconds: list[float], reference: list[float]) -> None:
    ratios = [own / ours for own, ours in zip(seconds, reference, strict=True)]
    print(f"{measure:<12}{name:<19}{spread([1000 * s for s in seconds], 1):<32}{spread(ratios, 2)}", flush=True)


def run_heat(sok: System, names: list[str], folder: Path, rounds: int, seconds: float) -> None:
    with contextlib.ExitStack() as stack:
        systems = {"sok": sok} | {name: stack.enter_context(running(name, folder)) for name in names}
        for measure in sok.measures:
            entrants = [name for name, system in systems.items() if measure in system.measures]
            if len(entrants) == 1:
                continue
            times = {name: [] for name in entrants}
            for number in range(rounds):
                for name in entrants[:: 1 if number % 2 else -1]:
                    times[name].append(systems[name].time(measure, seconds))
            for name in entrants:
                report(name, measure, times[name], times["sok"])
            if "floor" in times:
                workload = Workload(folder, **json.loads((folder / "workload.json").read_text()))
                peak = spread([2e-9 * workload.multiply_adds / seconds for seconds in times["floor"]], 0)
                print(f"{'GFLOPS':<12}{'floor':<19}{peak}")


def first_epoch(folder: Path) -> float:
    with running("sok_first_epoch", folder) as fresh:
        return fresh.time("epoch", 0)


def run_command(overrides: list[str], data_folder: Path, folder: Path, rounds: int) -> None:
    """`python -m recsys` on the same rows as binary files, MLflow included, between two epochs of bare steps."""
    settings = compose(overrides)
    # The experiment's keys for generated data do not exist for binary files, so the settings get a file of their own.
    config = settings.as_dict() | {"data": compose(["data=binary", f"data.path={data_folder}"]).as_dict()["data"]}
    (folder / "binary.yaml").write_text(json.dumps(config | {"hydra": {"run": {"dir": "."}, "output_subdir": None}}))
    command = [sys.executable, "-m", "recsys", "--config-path", folder, "--config-name", "binary", "run_dir=run"]
    environment = os.environ | {"MLFLOW_TRACKING_URI": f"sqlite:///{folder}/mlflow.db"}
    own, bare, peaks = [], [first_epoch(folder)], []
    for _ in range(rounds):
        subprocess.run(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL, check=True)
        result = json.loads((folder / "run/result.json").read_text())
        shutil.rmtree(folder / "run")
        own.append(settings.trainer.global_batch_size / result["rows_per_second"])
        peaks.append(result["peak_memory_bytes"])
        bare.append(first_epoch(folder))
    around = [statistics.mean(bare[i : i + 2]) for i in range(rounds)]
    report("sok", "step", around, around)
    report("command", "step", own, around)
    print(f"{'peak memory':<12}{'command':<19}{max(peaks) / 2**30:9.2f} GiB")


def main() -> None:
    everyone = [name for heat in HEATS for name in heat]
    parser = argparse.ArgumentParser("scripts/benchmark systems", description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--systems", nargs="+", choices=everyone, default=everyone, help="to compare with sok")
    parser.add_argument("--rounds", type=int, default=11, help="turns of each system; keras and command get a third")
    parser.add_argument("--seconds", type=float, default=1.0, help="length of a turn")
    parser.add_argument("overrides", nargs="*", help="further settings for every workload, after --")
    options = parser.parse_args()
    if options.rounds < 2:
        parser.error("--rounds must be at least 2")
    if any("torchrec" in name for name in options.systems) and not PEER_PYTHON.exists():
        parser.error("TorchRec is not installed: run scripts/install-torchrec, or leave it out of --systems")
    cache = Path("outputs/cache").resolve()
    cache.mkdir(parents=True, exist_ok=True)
    for workload in options.workloads:
        overrides = [f"+experiment={WORKLOADS[workload]}", f"data.cache_dir={cache}", *options.overrides]
        with tempfile.TemporaryDirectory(dir=cache.parent) as name:
            folder = Path(name)
            data_folder = write_workload(overrides, folder)
            print(f"\n{workload}, {len(os.sched_getaffinity(0))} cores")
            print(f"{'measure':<12}{'system':<19}{'ms a step (quartiles)':<32}time over sok's (quartiles)")
            with running("sok", folder) as sok:
                print(f"{'zeros':<12}{'sok':<19}{sok.note('zeros')} after an epoch, by layer")
                for heat in HEATS:
                    names = [name for name in heat if name in options.systems]
                    rounds = options.rounds if len(heat) > 1 else max(2, options.rounds // 3)
                    if names == ["command"]:
                        run_command(overrides, data_folder, folder, rounds)
                    elif names:
                        run_heat(sok, names, folder, rounds, options.seconds)
                print(f"{'zeros':<12}{'sok':<19}{sok.note('zeros')} at the end")


if __name__ == "__main__":
    main()
