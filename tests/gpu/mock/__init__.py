"""Runs recsys on mock GPUs (mock.h), and reads what each step asked of them."""

import fcntl
import functools
import importlib.util
import itertools
import subprocess
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).parent
ROOT = HERE.parents[2]
BUILD = ROOT / "build/gpu-mock"
LIBRARY = BUILD / "libmock.so"
# TensorFlow takes a GPU only if all of these load.
NAMES = "cuda.so.1 cudart.so.12 cublas.so.12 cublasLt.so.12 cudnn.so.9 cufft.so.11 cusolver.so.11 cusparse.so.12"
NAMES += " nvidia-ml.so.1"


@functools.cache
def build():
    BUILD.mkdir(parents=True, exist_ok=True)
    tensorflow = Path(importlib.util.find_spec("tensorflow").origin).parent  # it brings CUDA's and NCCL's headers
    with (BUILD / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        configure = ["cmake", "-G", "Ninja", "-S", HERE, "-B", BUILD, f"-DTENSORFLOW={tensorflow}"]
        subprocess.run(configure, check=True, stdout=subprocess.DEVNULL)
        done = subprocess.run(["cmake", "--build", BUILD], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout
        for folder, names in (("cuda", NAMES.split()), ("nccl", ["nccl.so.2"])):
            (BUILD / folder).mkdir(exist_ok=True)
            for link in (BUILD / folder / f"lib{name}" for name in names):
                if not link.is_symlink():
                    link.symlink_to(f"../{LIBRARY.name}")


def nccl_environment(folder):
    """Returns the variables that give emulated GPUs the mock's NCCL."""
    build()
    return {"MOCK_FOLDER": str(folder), "RECSYS_NCCL": str(LIBRARY)}


def environment(folder, gpus, nccl=True, **machine):
    """Returns the variables under which a new process has mock GPUs, and logs to the folder."""
    build()
    return {
        "MOCK_FOLDER": str(folder),
        "MOCK_GPUS": str(gpus),
        "LD_LIBRARY_PATH": f"{BUILD / 'cuda'}" + f":{BUILD / 'nccl'}" * nccl,
        "LD_PRELOAD": "libmock_device.so",
        "CUDA_VISIBLE_DEVICES": ",".join(map(str, range(gpus))),
        "RECSYS_TEST_SERVERS": "",  # a fork of a running server would have none of this
    } | {f"MOCK_{name.upper()}": str(value) for name, value in machine.items()}


class Call(NamedTuple):
    what: str
    stream: int
    number: int  # bytes, or an event
    detail: str


class Step(NamedTuple):
    """What one process asked of the driver from the start of a step to that of the next."""

    calls: list[Call]

    def of(self, what, detail=""):
        return [call for call in self.calls if call.what == what and detail in call.detail]

    def bytes(self, what, detail=""):
        return sum(call.number for call in self.of(what, detail))

    def waits(self):
        """Returns the waits for this step's own work. One for an earlier step leaves the GPU this step to do."""
        recorded, found = set(), []
        for call in self.calls:
            if call.what == "record":
                recorded.add(call.number)
            elif call.what == "wait" and (not call.number or call.number in recorded):
                found.append(call)
        return found


def read_calls(folder):
    """Yields the calls of each process."""
    for log in sorted(Path(folder).glob("*.log")):
        lines = (line.split("\t") for line in log.read_text().splitlines())
        yield [Call(what, int(stream), int(number), detail) for what, stream, number, detail in lines]


def read_steps(folder):
    """Returns for each process that trained its steps, by number."""
    processes = []
    for calls in read_calls(folder):
        marks = [at for at, call in enumerate(calls) if call.what == "step"]
        if marks:
            processes.append({calls[at].number: Step(calls[at + 1 : end]) for at, end in itertools.pairwise(marks)})
    return processes
