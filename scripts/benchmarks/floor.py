"""The floor: as many float32 multiply-adds as the MLPs' products have, zeros included, at the cores' peak."""

import ctypes
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from worker import Measure, Workload, serve


def create(workload: Workload, _: str) -> dict[str, Measure]:
    target = ["-mavx2", "-mfma"] if os.environ.get("RECSYS_ISA") == "avx2" else ["-march=native"]
    library, source = workload.folder / "peak.so", Path(__file__).with_name("peak.cc")
    subprocess.run([os.environ.get("CXX", "c++"), "-O3", *target, "-shared", source, "-o", library], check=True)
    multiply_adds, cores = ctypes.CDLL(str(library)).multiply_adds, len(os.sched_getaffinity(0))
    multiply_adds.argtypes, threads = [ctypes.c_long, ctypes.c_float], ThreadPoolExecutor(cores)

    def step(_: int) -> int:
        steps = 4  # at once, so that waking the threads does not count
        list(threads.map(multiply_adds, [steps * workload.multiply_adds // cores] * cores, [0.5] * cores))
        return steps

    return {"step": step}


if __name__ == "__main__":
    serve(create)
