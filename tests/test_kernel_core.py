import subprocess
from pathlib import Path

from tests.toys import ROOT


def test_the_core_under_sanitizers_on_every_instruction_set():
    build = ROOT / "build/core-tests"
    subprocess.run(["cmake", "-G", "Ninja", "-S", ROOT / "kernels", "-B", build, "-DRECSYS_CORE_TESTS=ON"], check=True)
    subprocess.run(["cmake", "--build", build], check=True)
    done = subprocess.run([build / "core_tests"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    has_avx2 = {"avx2", "fma"} <= set(Path("/proc/cpuinfo").read_text().split())
    assert done.stdout.splitlines() == ["ran avx2"] * has_avx2 + ["ran portable"]
