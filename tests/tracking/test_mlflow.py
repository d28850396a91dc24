"""Real processes, real stores and a real server, on loopback."""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path
from wsgiref.simple_server import make_server

import pytest
from mlflow import MlflowClient

from tests.toys import TOY_DATA, TOY_MODEL, curve, wait_for

RUN = [*TOY_DATA, *TOY_MODEL, "tracking.timeout_seconds=200"]
ENDLESS = [*RUN, "run_dir=run", "trainer.epochs=1000000"]


def local_client():
    return MlflowClient(f"sqlite:///{Path.cwd()}/outputs/mlflow.db")


def runs(client):
    experiment = client.get_experiment_by_name("recsys")
    return client.search_runs([experiment.experiment_id]) if experiment else []


def history(client, run, key):
    return [(point.step, point.value) for point in client.get_metric_history(run.info.run_id, key)]


def test_two_runs_at_once_on_a_new_store_are_both_complete(start):
    processes = [start(*RUN, f"run_dir={name}", "trainer.epochs=3") for name in "ab"]
    for stdout, stderr in (process.communicate() for process in processes):
        assert stderr == ""
        assert stdout.splitlines()[-1].startswith("MLflow: MLFLOW_DISABLE_TELEMETRY=true ")
        assert stdout.endswith("mlflow ui --backend-store-uri sqlite:///outputs/mlflow.db\n")
    client = local_client()
    assert sorted(run.info.run_name for run in runs(client)) == ["a", "b"]
    for run in runs(client):
        folder = Path(run.info.run_name)
        assert run.info.status == "FINISHED"
        assert (run.data.params["trainer.epochs"], run.data.params["embedding_optimizer.kind"]) == ("3", "lazy_adam")
        for key in ("train/loss", "valid/auc", "test/logloss"):
            assert history(client, run, key) == list(curve(folder, key).items()) != []
        provenance = json.loads((folder / "provenance.json").read_text())
        assert {"code_revision", "data_fingerprint", "version.tensorflow"} <= provenance.keys()
        assert provenance.items() <= run.data.tags.items()
        assert {file.path for file in client.list_artifacts(run.info.run_id)} == {"config.yaml", "result.json"}
    assert sorted(path.name for path in Path().iterdir()) == ["a", "b", "outputs"]


@pytest.mark.parametrize("silent", [False, True], ids=["refuses", "never answers"])
def test_a_tracker_that_is_down_does_not_stop_the_run(recsys, silent):
    with socket.socket() as tracker:
        tracker.bind(("127.0.0.1", 0))
        if silent:
            tracker.listen()
        uri = f"http://me:hunter2@127.0.0.1:{tracker.getsockname()[1]}"
        timeout = ["tracking.timeout_seconds=1"] if silent else ["tracking.timeout_seconds=8"]
        done = recsys(*RUN, "run_dir=run", "trainer.epochs=2", *timeout, MLFLOW_TRACKING_URI=uri)
    assert done.returncode == 0
    assert "does not have the whole run" in done.stderr
    assert list(curve("run", "valid/auc")) == [8, 16]
    assert "hunter2" not in done.stdout + done.stderr + "".join(path.read_text() for path in Path("run").glob("*.*"))


@pytest.mark.afresh
def test_a_server_that_comes_up_late_gets_the_whole_run_and_its_interruption(start):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    uri = f"http://127.0.0.1:{port}"
    process = start(*ENDLESS, "trainer.eval_every_steps=2000", "tracking.log_every_steps=200", MLFLOW_TRACKING_URI=uri)
    wait_for(lambda: Path("run/mlflow.log").exists() and Path("run/metrics.jsonl").exists())
    process.send_signal(signal.SIGSTOP)  # leaves the cores to the server's start
    options = [
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
        "--workers",
        "1",
        "--backend-store-uri",
        "sqlite:///server.db",
    ]
    environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    server = subprocess.Popen(
        [sys.executable, "-m", "mlflow", "server", *options], env=environment, start_new_session=True
    )
    try:

        def listening():
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                return True

        wait_for(listening)
        client = MlflowClient(uri)
        wait_for(lambda: runs(client))
        process.send_signal(signal.SIGTERM)
        process.send_signal(signal.SIGCONT)
        assert process.wait(300) == 130
        (run,) = runs(client)
        assert run.info.status == "KILLED"
        assert history(client, run, "train/loss") == list(curve("run", "train/loss").items()) != []
        assert json.loads(Path("run/result.json").read_text())["status"] == "interrupted"
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()


@pytest.mark.afresh
def test_a_killed_trainer_leaves_no_run_marked_as_running(start):
    process = start(*ENDLESS, "trainer.eval_every_steps=0")
    wait_for(Path("run/metrics.jsonl").exists)
    process.kill()
    wait_for(Path("outputs/mlflow.db").exists)
    client = local_client()
    wait_for(lambda: [run.info.status for run in runs(client)] == ["KILLED"])
    assert history(client, runs(client)[0], "train/loss") == list(curve("run", "train/loss").items())


@pytest.fixture
def server(monkeypatch):
    """MLflow's own application, which answers 503 to as many requests of each kind as `refusals` says."""
    monkeypatch.setenv("_MLFLOW_SERVER_FILE_STORE", store := f"sqlite:///{Path.cwd()}/server.db")
    monkeypatch.setenv("_MLFLOW_SERVER_ARTIFACT_ROOT", str(Path("artifacts").absolute()))
    from mlflow.server import app, handlers

    monkeypatch.setattr(handlers, "_tracking_store", None)
    client, refusals = MlflowClient(store), {}

    def flaky(request, respond):
        if refusals.get(kind := request["PATH_INFO"].rpartition("/")[2]):
            refusals[kind] -= 1
            request["wsgi.input"].read(int(request.get("CONTENT_LENGTH") or 0))
            respond("503 Service Unavailable", [])
            return []
        return app(request, respond)

    with make_server("127.0.0.1", 0, flaky) as served:
        threading.Thread(target=served.serve_forever, daemon=True).start()
        yield client, refusals, {"MLFLOW_TRACKING_URI": f"http://127.0.0.1:{served.server_port}"}
        served.shutdown()


def test_a_refused_request_is_tried_again_and_the_next_command_sends_what_is_still_missing(recsys, server):
    client, refusals, tracker = server
    refusals |= {"log-batch": 1, "update": 1}
    assert recsys(*RUN, "run_dir=run", **tracker).stderr == ""
    assert ([run.info.status for run in runs(client)], sum(refusals.values())) == (["FINISHED"], 0)

    longer = [*RUN, "run_dir=run", "trainer.epochs=2"]
    for following in (longer, ["evaluate", "run_dir=run", "split=test"]):
        longer[-1] = f"trainer.epochs={2 + (following is not longer)}"
        refusals["log-batch"] = 10**6
        assert "the next command on it sends the rest" in recsys(*longer, **tracker).stderr
        assert [run.info.status for run in runs(client)] == ["RUNNING"]
        refusals.clear()
        done = recsys(*following, **tracker)
        assert "Sending MLflow what it lacks" in done.stdout + done.stderr
        (run,) = runs(client)
        assert run.info.status == "FINISHED"
        assert history(client, run, "valid/auc") == list(curve("run", "valid/auc").items())
    assert "Sending" not in recsys(*longer, **tracker).stdout


@pytest.mark.usefixtures("store")
def test_a_copy_of_a_folder_gets_a_run_of_its_own_and_a_moved_one_keeps_its_run(recsys):
    recsys(*RUN, "run_dir=a")
    shutil.copytree(Path("a").rename("moved"), "copy")
    recsys(*RUN, "run_dir=copy", "trainer.epochs=3")
    recsys(*RUN, "run_dir=moved", "trainer.epochs=2")
    client = local_client()
    steps = {Path(run.data.tags["run_dir"]).name: dict(history(client, run, "valid/auc")) for run in runs(client)}
    assert steps == {name: curve(name, "valid/auc") for name in ("copy", "moved")}
    assert len(runs(client)) == 2
