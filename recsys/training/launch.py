"""From a claimed folder to a job, in this process or in workers. It imports TensorFlow only for the former."""

import importlib.util
from typing import Any

from recsys.config.run import Settings
from recsys.data.splits import Splits
from recsys.distribute.cluster import Cluster
from recsys.errors import RecsysError
from recsys.runs import resuming
from recsys.runs.beginning import lost_files
from recsys.runs.continuing.lineage import day_warnings
from recsys.runs.continuing.parent import Parent
from recsys.runs.folder import RunFolder
from recsys.runs.opening import open_run_data
from recsys.runtime import placement
from recsys.runtime.cores import take_cores
from recsys.runtime.gpus import choose_gpus
from recsys.runtime.machine import prepare_precision
from recsys.runtime.signals import deferred
from recsys.tasks import task_of
from recsys.tracking import run_files
from recsys.tracking.mlflow_link import MlflowLink, send_missing
from recsys.tracking.terminal import Terminal
from recsys.training.label_checks import check_labels
from recsys.training.workers import run_workers


def run_in(folder: RunFolder, settings: Settings, cluster: Cluster | None, terminal: Terminal) -> dict[str, Any]:
    finished = resuming.check_settings(folder, settings)
    data = open_run_data(settings, terminal.say)
    resuming.check_data(folder, data)
    if resuming.keeps_format_1(folder):
        terminal.say(f"{folder.path} reads its data with the columns and the encoding that it stored, in format 1")
    parent, chief = Parent.of(settings), cluster is None or cluster.rank == 0
    tracking = settings.tracking.model_copy(update={"mlflow": settings.tracking.mlflow and chief})
    if finished and folder.checkpoint_steps() and (lost := _describe_lost(folder, data, parent)):
        terminal.say(f"warning: in {folder.path}, these were damaged or missing, and are written again: {lost}")
    elif finished:
        advice = " A higher trainer.epochs or other limit would continue it."
        terminal.say(f"{folder.path} is finished.{advice * terminal.advises}")
        terminal.summary(result := folder.read_result(), task_of(settings.tasks), folder.path)
        if chief:
            folder.tidy()
            resuming.store_next_day(folder, settings, terminal.say)
        send_missing(folder.path, tracking, terminal.say)
        return result
    if parent:
        for warning in day_warnings(data, getattr(settings.data, "path", ()), parent.lineage):
            terminal.say(warning)
    check_labels(settings, data, terminal.say)
    prepare_precision(settings.trainer.precision)
    with MlflowLink(tracking, terminal.say) as mlflow:
        if cluster:
            return run_workers(settings, cluster, folder, mlflow)
        return _run_here(settings, data, folder, terminal, mlflow)


def _describe_lost(folder: RunFolder, data: Splits, parent: Parent | None) -> str:
    inherited = [run_files.INHERITED] if parent and parent.checkpoint else []
    return ", ".join([*lost_files(folder, data), *inherited])


def _run_here(
    settings: Settings, data: Splits, folder: RunFolder, terminal: Terminal, mlflow: MlflowLink
) -> dict[str, Any]:
    strategy = settings.strategy
    choice = choose_gpus(strategy.device, 1)
    (place,) = placement.start(
        strategy.device, choice, [0], lambda gpus: take_cores(strategy.cores, gpus, [0], 1, False)
    )
    from recsys.distribute.single import SingleCommunicator
    from recsys.training.job import Job

    with place.entered():
        peers = SingleCommunicator()
        job = Job(settings, data, folder, terminal, peers)
        with deferred() as asked:
            peers.signalled = asked.is_set
            job.begin(lambda: mlflow.follow(folder.path))
            return job.run()


def check_model_module(target: str) -> None:
    package = target.replace(":", ".").partition(".")[0]
    if not package or importlib.util.find_spec(package) is None:
        raise RecsysError(f"model._target_: there is no module {package!r} in the current folder or on PYTHONPATH")
