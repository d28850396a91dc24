import subprocess

import pytest

from tests.toys import INSTRUCTION_SETS, ROOT


@pytest.fixture(scope="module")
def build():
    build = ROOT / "build/core-tests"
    subprocess.run(["cmake", "-G", "Ninja", "-S", ROOT / "kernels", "-B", build, "-DRECSYS_CORE_TESTS=ON"], check=True)
    subprocess.run(["cmake", "--build", build], check=True)
    return build


def test_the_core_under_sanitizers_on_every_instruction_set(build):
    done = subprocess.run([build / "core_tests"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.splitlines() == [f"ran {name}" for name in INSTRUCTION_SETS]


def test_the_gpu_kernels_match_the_cpu_kernels_in_the_emulator_under_sanitizers(build):
    done = subprocess.run([build / "gpu_check", "--emulate"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "kernels match the CPU's" in done.stdout
