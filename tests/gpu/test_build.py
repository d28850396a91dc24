"""What nvcc makes. Nothing here runs on a GPU."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from recsys.runtime import kernels
from recsys.runtime.machine import library_folder
from tests.toys import ROOT

pytestmark = pytest.mark.skipif(
    not (shutil.which("nvcc") or shutil.which("nvcc", path="/usr/local/cuda/bin")), reason="there is no nvcc"
)


@pytest.mark.skipif(os.environ.get("RECSYS_CUDA") == "0", reason="the build was told to leave CUDA out")
def test_the_library_loads_with_gpu_kernels_and_a_runtime_of_its_own():
    assert kernels.has_cuda()
    library = library_folder() / "librecsys_ops.so"
    # TensorFlow exports functions of these names, which would lead to another version of the runtime.
    symbols = subprocess.run(["nm", "-D", library], capture_output=True, text=True, check=True).stdout
    assert "_ZN10tensorflow" in symbols
    assert not re.findall(r" [UT] _*cuda[A-Z]\w*", symbols)
    assert set(re.findall(rb"-arch (sm_\d+)", library.read_bytes())) == {b"sm_80", b"sm_90"}


def test_the_checker_and_the_benchmark_build_without_tensorflow_and_run_in_the_emulator():
    done = subprocess.run([ROOT / "scripts/check-gpu", "--emulate"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "kernels match the CPU's" in done.stdout
    assert len(re.findall(r"^  (?:lookup|sort|dot).*%$", done.stdout, re.MULTILINE)) == 14

    done = subprocess.run([ROOT / "scripts/check-gpu"], capture_output=True, text=True)  # no GPU is visible
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith("error: CUDA: ")


@pytest.mark.parametrize(
    ("driver", "chosen", "warns"), [("13.1", "new", False), ("12.4", "old", False), ("2.0", "new", True)]
)
def test_the_first_toolkit_that_the_driver_can_load_is_taken(tmp_path, driver, chosen, warns):
    programs = {"new/nvcc": "release 13.0, V13.0.88", "old/nvcc": "release 12.8, V12.8.1"}
    for name, says in (programs | {"old/nvidia-smi": f"| Driver Version: 550.1   CUDA Version: {driver} |"}).items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(f"#!/bin/sh\necho '{says}'\n")
        Path(name).chmod(0o755)
    path = f"{tmp_path / 'new'}:{tmp_path / 'old'}:{os.environ['PATH']}"
    done = subprocess.run([ROOT / "kernels/cuda/find-nvcc"], env={"PATH": path}, capture_output=True, text=True)
    assert done.stdout == f"{tmp_path / chosen}/nvcc\n"
    assert ("the driver is for CUDA 2 and cannot load" in done.stderr) == warns
