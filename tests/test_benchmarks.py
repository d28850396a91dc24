import subprocess
import sys
from pathlib import Path

from tests.conftest import USER_ENVIRONMENT
from tests.toys import as_text, criteo_rows


def test_the_mmoe_benchmark_runs_on_a_tiny_workload():
    tiny = ["--rounds=2", "--steps=1", "data.rows=256", "data.table_sizes=[30,50]", "trainer.global_batch_size=64"]
    command = [sys.executable, Path(__file__).parents[1] / "scripts/benchmarks/mmoe.py", *tiny]
    done = subprocess.run(command, env=USER_ENVIRONMENT, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout.splitlines()[-1].split()[0]) == (0, "ratio"), done.stderr


def test_the_systems_benchmark_runs_on_a_tiny_workload():
    script = Path(__file__).parents[1] / "scripts/benchmarks/systems.py"
    options = ["--workloads", "kaggle", "--systems", "floor", "sok_small", "--rounds", "2", "--seconds", "0"]
    tiny = ["data.rows=256", "data.valid_rows=64", "data.table_sizes=[300,500]", "trainer.global_batch_size=64"]
    command = [sys.executable, script, *options, "--", *tiny]
    done = subprocess.run(command, env=USER_ENVIRONMENT, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    found = [" ".join(line.split()[:2]) for line in done.stdout.splitlines()[-6:]]
    assert found == ["step sok", "step floor", "GFLOPS floor", "step sok", "step sok_small", "zeros sok"]


def test_the_days_benchmark_runs_on_a_tiny_workload():
    script = Path(__file__).parents[1] / "scripts/benchmarks/days.py"
    command = [sys.executable, script, "--measures", "negatives", "--rows=2000", "--rounds=2", "model=fm"]
    done = subprocess.run(command, env=USER_ENVIRONMENT, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout.count("times as fast")) == (0, 2), done.stderr


def test_the_events_benchmark_runs_on_a_tiny_workload():
    script = Path(__file__).parents[1] / "scripts/benchmarks/events.py"
    command = [sys.executable, script, "--measures", "prepare", "bags", "--rows=2000", "--rounds=2"]
    done = subprocess.run(command, env=USER_ENVIRONMENT, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert [line.split()[0] for line in done.stdout.splitlines()] == ["200", "2,000", "10", "10"]


def test_the_latency_benchmark_runs_on_a_tiny_workload():
    Path("log").write_text(as_text(criteo_rows(300)))
    script = Path(__file__).parents[1] / "scripts/benchmarks/latency.py"
    command = [sys.executable, script, "trainer.max_steps=1", "--criteo=log", "--requests=10", "--rows=20"]
    done = subprocess.run(command, env=USER_ENVIRONMENT, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout.count("99th percentile")) == (0, 5), done.stderr


def test_the_extremes_benchmark_runs_on_a_tiny_workload():
    script = Path(__file__).parents[1] / "scripts/benchmarks/extremes.py"
    command = [sys.executable, script, "--measures", "text", "bag", "--scale=0.01"]
    done = subprocess.run(command, env=USER_ENVIRONMENT, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout.count("CPU seconds")) == (0, 5), done.stderr
