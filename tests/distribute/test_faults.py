"""Whatever goes wrong, the command fails, names the rank and leaves no process. All of it stays on loopback."""

import contextlib
import json
import os
import signal
import socket
import sys
import uuid
from pathlib import Path

import psutil
import pytest

from recsys import RecsysError
from recsys.config.strategy import Horovod
from recsys.distribute.cluster import Cluster
from recsys.distribute.launcher import launch, loopback_environment
from tests.forking import AFRESH
from tests.toys import TOY, as_text, criteo_rows, result_of, wait_for

RUN = [*TOY, "model=dcn", "run_dir=run"]
FAULTY = [*RUN, "model._target_=tests.distribute.faulty.Model"]
SOON = "strategy.timeout_seconds=20"
MPIRUN = [Path(sys.executable).with_name("mpirun"), "-n", "2", "--host", "localhost:2", "--allow-run-as-root"]


@pytest.fixture
def processes(monkeypatch):
    """Lists the live processes that this test's commands started, by a mark in their environment."""
    mark = str(uuid.uuid4())
    monkeypatch.setitem(sys.modules["tests.conftest"].USER_ENVIRONMENT, "TEST_MARK", mark)

    def marked():
        return [p for p in psutil.process_iter(["environ"]) if (p.info["environ"] or {}).get("TEST_MARK") == mark]

    return marked


def free_ports(count):
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [one.getsockname()[1] for one in sockets]


def tf_configs(count):
    cluster = {"worker": [f"127.0.0.1:{port}" for port in free_ports(count)]}
    return [json.dumps({"cluster": cluster, "task": {"type": "worker", "index": i}}) for i in range(count)]


@pytest.mark.parametrize(
    ("strategy", "fault", "message"),
    [
        ("multiworker", "SIGKILL:0", "rank 0 died of SIGKILL"),
        ("multiworker", "raises:1", "rank 1: Traceback"),
        ("multiworker", "hangs:1", "rank 1 kept the others waiting"),
        ("multiworker", "SIGSTOP:1", "rank 1 stopped answering"),
        ("horovod", "SIGKILL:1", "rank 1 died"),
        ("horovod", "hangs:0", "rank 0 kept the others waiting"),
        ("pipeline", "SIGKILL:1", "rank 1 died of SIGKILL"),
        ("mirrored", "raises:1", "rank 1: Traceback"),
    ],
)
def test_a_faulty_rank_is_named_and_ends_the_run(recsys, processes, strategy, fault, message):
    options = [*FAULTY, f"strategy={strategy}", "strategy.timeout_seconds=60"]
    waits = fault.startswith(("hangs", "SIGSTOP"))
    ties = AFRESH if fault.startswith("SIG") or strategy == "horovod" else {}  # the launcher and mpirun go by pids
    done = recsys(*options, module="tests.distribute.impatient" if waits else "recsys", FAULT=fault, **ties)
    assert done.returncode == 1
    assert f"error: {message}" in done.stderr
    assert not processes()
    result = result_of("run")
    assert (result["status"], result["steps"]) == ("failed", 8)
    assert result["error"].startswith(message)


@pytest.mark.parametrize("strategy", ["multiworker", "horovod"])
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.afresh
def test_workers_listen_on_loopback_and_end_with_the_launcher(start, processes, strategy, ending):
    launcher = start(
        *RUN, f"strategy={strategy}", "trainer.epochs=100000", under=["setsid", "env", "--default-signal=INT"]
    )
    wait_for(Path("run/checkpoints").exists)
    sockets = [one for process in processes() for one in process.net_connections() if one.status == "LISTEN"]
    assert {one.laddr.ip.removeprefix("::ffff:") for one in sockets} - {"::1"} == {"127.0.0.1"}
    if ending == signal.SIGKILL:
        launcher.kill()
        wait_for(lambda: not processes())
        return
    os.killpg(launcher.pid, ending)  # as a terminal does
    assert (launcher.communicate(timeout=200)[1], launcher.returncode) == ("interrupted\n", 130)
    assert not processes()
    assert result_of("run")["status"] == "interrupted"
    assert not list(Path("run").rglob("*.partial"))


def test_a_mistake_that_all_ranks_meet_gets_one_line_and_leaves_no_folder(recsys):
    done = recsys(*RUN, "strategy=multiworker", "+strategy.table_sharding.C9=row_wise")
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert done.stderr.startswith("error: strategy.table_sharding: there is no table C9")
    assert not Path("run").exists()


def test_ranks_that_build_different_models_refuse_to_start(recsys):
    done = recsys(*RUN, "strategy=mirrored", "model._target_=tests.models.custom.Holding", "+model.way=unseeded")
    assert (done.returncode, "the ranks differ: the hash of the first own/weight" in done.stderr) == (1, True)


def test_a_horovod_rank_that_never_starts_is_named():
    late = "import os, time; time.sleep(999 * int(os.environ['OMPI_COMM_WORLD_RANK']))"
    command = [sys.executable, "-c", f"{late}; from recsys.distribute.rank import serve; serve(print)"]
    with pytest.raises(RecsysError, match="rank 1 kept the others waiting"):
        launch(command, Horovod(timeout_seconds=2), Cluster(size=2))


def finish(commands):
    return [(*command.communicate(timeout=300), command.returncode) for command in commands]


def test_tf_config_and_slurm_are_joined_and_only_the_chief_speaks(start):
    (port,) = free_ports(1)
    slurm = {"SLURM_STEP_NUM_TASKS": "2", "SLURM_STEP_NUM_NODES": "1"}
    for name, environments in {
        "tf": [{"TF_CONFIG": config} for config in tf_configs(2)],
        "slurm": [slurm | {"SLURM_PROCID": rank} for rank in "01"],
    }.items():
        options = [*RUN, "strategy=multiworker", f"strategy.port={port % 30000 + 2000}", f"run_dir={name}"]
        chief, other = finish([start(*options, **environment) for environment in environments])
        assert ("2 ranks" in chief[0], *chief[1:]) == (True, "", 0)
        assert other == ("", "", 0)
    assert result_of("tf")["weights_digest"] == result_of("slurm")["weights_digest"]


@pytest.mark.parametrize("strategy", ["multiworker", "horovod"])
def test_the_users_own_mpirun_is_joined(recsys, strategy):
    environment = loopback_environment() | {"OMPI_MCA_btl": "^tcp"}
    done = recsys(*RUN, f"strategy={strategy}", under=MPIRUN, **environment)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Results are in") == 1
    assert result_of("run")["workers"] == 2


@pytest.mark.parametrize(
    ("difference", "message"),
    [("optimizer.lr=0.5", "optimizer.lr is 0.001 on rank 0, 0.5 on rank 1"), ("data.path=b", "the data's fingerprint")],
)
def test_ranks_that_differ_refuse_to_start(start, difference, message):
    for seed, name in enumerate("ab"):
        Path(name).write_text(as_text(criteo_rows(200, seed)))
    options = ["data=criteo_tsv", "data.path=a", "strategy=multiworker", "run_dir=run", "tracking.mlflow=false"]
    first, second = tf_configs(2)
    for _, stderr, code in finish([start(*options, TF_CONFIG=first), start(*options, difference, TF_CONFIG=second)]):
        assert (code, f"the ranks differ: {message}" in stderr) == (1, True)
    assert not Path("run").exists()


def test_a_rank_that_never_starts_is_named(recsys):
    done = recsys(*RUN, "strategy=multiworker", "strategy.timeout_seconds=2", TF_CONFIG=tf_configs(2)[0])
    assert done.returncode == 1
    assert done.stderr.startswith("error: rank 1 (127.0.0.1:")
    assert "did not start" in done.stderr


@pytest.mark.parametrize("fault", ["SIGKILL:2", "SIGSTOP:2"])
@pytest.mark.afresh
def test_on_a_cluster_every_rank_names_the_one_that_failed(start, processes, fault):
    commands = [start(*FAULTY, "strategy=multiworker", SOON, TF_CONFIG=config, FAULT=fault) for config in tf_configs(3)]
    for _, stderr, code in finish(commands):
        assert (code, "rank 2" in stderr) == (1, True), stderr
    assert not processes()
