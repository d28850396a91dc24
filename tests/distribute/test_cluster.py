import json
import os
import pty
import re
import subprocess

import pytest

from recsys import RecsysError
from recsys.config.strategy import Horovod, Mirrored, Multiworker
from recsys.distribute import launcher, multiworker
from recsys.distribute.cluster import Cluster, find_cluster, ignored_cluster
from tests.toys import train

MPI = {"OMPI_COMM_WORLD_SIZE": "4", "OMPI_COMM_WORLD_RANK": "3", "OMPI_COMM_WORLD_LOCAL_SIZE": "2"}


def tf_config(kind="worker", index=0, **jobs):
    return {"TF_CONFIG": json.dumps({"cluster": jobs, "task": {"type": kind, "index": index}})}


@pytest.fixture
def find(monkeypatch):
    def find(strategy, environment):
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        return find_cluster(strategy)

    return find


def test_a_chief_is_rank_0_and_the_workers_follow(find):
    cluster = find(Multiworker(), tf_config("worker", 1, chief=["a:1"], worker=["b:1", "b:2"]))
    assert (cluster.rank, cluster.addresses, cluster.one_host) == (2, ["a:1", "b:1", "b:2"], False)


def test_open_mpi_on_several_hosts_takes_them_from_the_settings(find):
    cluster = find(Multiworker(hosts=("a", "b"), port=5000), MPI)
    assert (cluster.local_ranks, cluster.addresses) == ([3], ["a:5000", "a:5001", "b:5000", "b:5001"])


def test_slurm_on_several_hosts_is_expanded(find):
    step = {"NUM_TASKS": "3", "NUM_NODES": "2", "NODELIST": "n[09-10]", "TASKS_PER_NODE": "2,1"}
    cluster = find(Multiworker(port=5000), {f"SLURM_STEP_{k}": v for k, v in step.items()} | {"SLURM_PROCID": "2"})
    assert (cluster.rank, cluster.one_host) == (2, False)
    assert multiworker._slurm_addresses(cluster) == ["n09:5000", "n09:5001", "n10:5000"]


def test_a_shell_from_srun_with_a_terminal_is_no_cluster_but_the_tasks_that_it_starts_are(find):
    step = {"SLURM_STEP_NUM_TASKS": "4", "SLURM_STEP_NUM_NODES": "1", "SLURM_PROCID": "0", "SLURM_PTY_PORT": "40000"}
    assert (find(Mirrored(workers=3), step).source, ignored_cluster()) == (None, None)
    for has_terminal in (True, False):
        terminal, device = pty.openpty()
        command = ["setsid", *["--ctty"] * has_terminal, "sh", "-c", "echo; read line"]
        with subprocess.Popen(command, stdin=device, stdout=subprocess.PIPE) as task:
            task.stdout.readline()
            found = find(Horovod(), {"SLURM_TASK_PID": str(task.pid)})
            os.write(terminal, b"\n")
        os.close(terminal)
        os.close(device)
        assert found.source == (None if has_terminal else "Slurm")
    assert find(Horovod(), {"SLURM_TASK_PID": str(os.getpid())}).size == 4


def test_a_rank_knows_its_place_on_its_host(find):
    def places(cluster):
        return [cluster.place_on_host(rank) for rank in range(cluster.size)]

    assert places(Cluster(size=2)) == [(0, 2), (1, 2)]
    step = {"NUM_TASKS": "5", "NUM_NODES": "3", "TASKS_PER_NODE": "2(x2),1"}
    slurm = find(Horovod(), {f"SLURM_STEP_{k}": v for k, v in step.items()} | {"SLURM_PROCID": "2"})
    assert places(slurm) == [(0, 2), (1, 2), (0, 2), (1, 2), (0, 1)]
    assert find(Horovod(), MPI | {"OMPI_COMM_WORLD_LOCAL_RANK": "1"}).place_on_host(3) == (1, 2)
    assert places(find(Multiworker(), tf_config(worker=["a:1", "b:1", "a:2"]))) == [(0, 2), (0, 1), (1, 2)]


def test_mpirun_with_one_rank_is_one_worker(find):
    one = {"OMPI_COMM_WORLD_SIZE": "1", "OMPI_COMM_WORLD_RANK": "0", "OMPI_COMM_WORLD_LOCAL_SIZE": "1"}
    assert (find(Horovod(), one).size, find(Mirrored(workers=3), one).size) == (1, 3)


def test_a_run_that_stays_out_of_a_cluster_says_so(monkeypatch, capsys):
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "32")
    train("trainer.max_steps=1")
    assert capsys.readouterr().err.startswith("warning: SLURM_STEP_NUM_TASKS describes a cluster")


def test_a_batch_script_without_srun_starts_its_own_workers(find):
    assert find(Multiworker(workers=3), {"SLURM_NTASKS": "8", "SLURM_PROCID": "0"}).local_ranks == [0, 1, 2]


@pytest.mark.parametrize(
    ("strategy", "environment", "message"),
    [
        (Multiworker(), {"TF_CONFIG": "{'cluster'"}, "TF_CONFIG: Invalid JSON"),
        (Multiworker(), tf_config(worker=["a:1"], ps=["a:2"]), "TF_CONFIG.cluster.ps"),
        (Multiworker(), tf_config(index=1, worker=["a:1"]), "the cluster has no worker 1"),
        (Multiworker(), tf_config(worker=["a:1", "a:1"]), "a HOST:PORT of its own, got 'a:1'"),
        (Multiworker(), MPI, "strategy.hosts"),
        (Multiworker(hosts=("a",)), {}, "strategy.hosts needs mpirun"),
        (Horovod(workers=8), MPI, "strategy.workers is 8, but Open MPI has 4 ranks"),
        (Mirrored(), MPI, "mirrored is one"),
    ],
)
def test_a_cluster_that_cannot_work_is_refused(find, strategy, environment, message):
    with pytest.raises(RecsysError, match=re.escape(message)):
        find(strategy, environment)


def test_a_missing_horovod_names_its_script(monkeypatch):
    monkeypatch.setattr("sys.path", [])
    with pytest.raises(RecsysError, match="scripts/install-horovod"):
        launcher.check_engine(Horovod(), Cluster(size=2))
