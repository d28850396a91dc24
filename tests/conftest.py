import contextlib
import gc
import os
import shutil
import subprocess
import sys
from pathlib import Path

import hydra
import pytest

from recsys.runtime.machine import start_tensorflow
from tests import composing, forking

os.environ.pop("MLFLOW_TRACKING_URI", None)
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ["CUDA_VISIBLE_DEVICES"] = ""  # the tests are of CPUs and emulated GPUs, on any machine
# For the models and workers under tests/, and for sitecustomize.py.
os.environ["PYTHONPATH"] = os.pathsep.join(map(str, (Path(__file__).resolve().parents[1], forking.FOLDER)))
# What a user's shell has. A worker of xdist has inherited TensorFlow's settings, which the command must make itself.
USER_ENVIRONMENT = {k: v for k, v in os.environ.items() if k not in ("TF_CPP_MIN_LOG_LEVEL", "TF_ENABLE_ONEDNN_OPTS")}
start_tensorflow()


# scripts/test --quick: these, but for the tests that start the command.
QUICK = (
    *("config/", "evaluation/", "models/", "runs/test_format_", "test_released"),
    *(f"data/test_{name}" for name in ("batch", "binary", "encoding", "layouts", "synthetic")),
    *(f"embedding/test_{name}" for name in ("backends", "hash_tables", "planner", "tables")),
    *(f"training/test_{name}" for name in ("schedules", "step", "trainer")),
)
# The tests that use one of these fixtures go to the same process, which then builds it once.
COSTLY_FIXTURES = {"runs", "trained", "build", "real"}


def pytest_configure(config):
    if not hasattr(config, "workerinput"):  # the workers of xdist inherit the variable, and share these servers
        stack = contextlib.ExitStack()
        config.add_cleanup(stack.close)
        os.environ[forking.VARIABLE] = USER_ENVIRONMENT[forking.VARIABLE] = stack.enter_context(forking.servers())


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        path = item.nodeid.removeprefix("tests/")
        if path.startswith(QUICK) and "start" not in item.fixturenames:
            item.add_marker("quick")
        if COSTLY_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.xdist_group(path.partition("::")[0]))


def pytest_collection_finish():
    gc.freeze()  # the modules and thousands of tests, which every full collection would visit
    gc.set_threshold(20_000)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    hydra.compose = composing.AFRESH if item.path.parent.name == "config" else composing.compose


@pytest.fixture(autouse=True)
def _in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _afresh(request, monkeypatch):
    if request.node.get_closest_marker("afresh"):
        monkeypatch.setenv(forking.VARIABLE, "")
        monkeypatch.setitem(USER_ENVIRONMENT, forking.VARIABLE, "")


@pytest.fixture(scope="session")
def _empty_store(tmp_path_factory):
    from mlflow import MlflowClient

    path = tmp_path_factory.mktemp("store") / "mlflow.db"
    MlflowClient(f"sqlite:///{path}").search_experiments()
    return path


@pytest.fixture
def store(_empty_store, _in_a_fresh_folder):
    """MLflow's default store, set up already, which takes it seconds."""
    Path("outputs").mkdir()
    shutil.copy(_empty_store, "outputs")


@pytest.fixture
def start():
    """Starts `python -m recsys` with these arguments and extra environment variables, perhaps `under` mpirun."""
    started = []

    def start(*arguments, under=(), module="recsys", **environment):
        command = [*under, sys.executable, "-m", module, *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen(command, env=USER_ENVIRONMENT | environment, **pipes))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


@pytest.fixture
def recsys(start):
    """Runs the command to its end."""

    def run(*arguments, **environment):
        process = start(*arguments, **environment)
        stdout, stderr = process.communicate(timeout=600)
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)

    return run
