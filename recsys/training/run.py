"""The `train` and `prepare` commands. What can be checked without TensorFlow is checked before its slow import."""

import contextlib
import importlib.util
from typing import Any

from recsys.config.run import Settings
from recsys.data.sources import open_data
from recsys.data.splits import Splits
from recsys.distribute.cluster import Cluster, find_cluster, ignored_cluster
from recsys.distribute.launcher import check_engine
from recsys.errors import RecsysError
from recsys.runs.folder import RunFolder
from recsys.runtime import placement
from recsys.runtime.cores import take_cores
from recsys.runtime.gpus import choose_gpus
from recsys.runtime.memory import reset_peak_memory
from recsys.runtime.signals import deferred
from recsys.tracking.mlflow_link import MlflowLink
from recsys.tracking.terminal import Terminal
from recsys.training import rehearsal, resuming
from recsys.training.workers import run_workers


def train(settings: Settings) -> dict[str, Any]:
    """Returns what result.json holds. On a cluster, the commands of the other ranks return nothing."""
    reset_peak_memory()
    cluster = None
    if settings.strategy.kind != "single":
        cluster = find_cluster(settings.strategy)
        check_engine(settings.strategy, cluster)
        settings = settings.replace(strategy={"workers": cluster.size})
    chief = cluster is None or cluster.rank == 0
    terminal = Terminal(quiet=not chief)
    if not (cluster and cluster.source) and (variable := ignored_cluster()):
        terminal.say(f"warning: {variable} describes a cluster, but this run stays out of it; see `strategy`")
    check_model_module(settings.model.target)
    settings, notice = rehearsal.resolve(settings, terminal.say)
    ranks = cluster.place_on_host(cluster.rank)[1] if cluster else 1
    choose_gpus(settings.strategy.device, ranks, bool(cluster and cluster.source))  # too few fail here, at once
    folder = RunFolder(settings.run_dir)
    with folder.claimed() if chief else contextlib.nullcontext():
        if notice:
            terminal.say(notice)
        result = _run_in(folder, settings, cluster, terminal)
    if notice:
        terminal.say(notice)
    return result if chief else {}


def prepare(settings: Settings) -> None:
    """The `prepare` command: the part of `train` that fills the cache."""
    terminal = Terminal()
    data = open_data(settings.data, terminal.say, resuming.inherited_encoding(settings))
    terminal.facts({"data": data.describe(), "folder": str(data.folder), "fingerprint": data.fingerprint})


def _run_in(folder: RunFolder, settings: Settings, cluster: Cluster | None, terminal: Terminal) -> dict[str, Any]:
    finished = resuming.check_settings(folder, settings)
    data = open_data(settings.data, terminal.say, resuming.inherited_encoding(settings))
    resuming.check_data(folder, data)
    if finished:
        terminal.say(f"{folder.path} is finished. A higher trainer.epochs or other limit would continue it.")
        terminal.summary(result := folder.read_result(), folder.path)
        return result
    _check_classes(settings, data)
    chief = cluster is None or cluster.rank == 0
    tracking = settings.tracking.model_copy(update={"mlflow": settings.tracking.mlflow and chief})
    with MlflowLink(tracking, terminal.say) as mlflow:
        if cluster:
            return run_workers(settings, cluster, folder, mlflow)
        return _run_here(settings, data, folder, terminal, mlflow)


def _run_here(
    settings: Settings, data: Splits, folder: RunFolder, terminal: Terminal, mlflow: MlflowLink
) -> dict[str, Any]:
    strategy = settings.strategy
    choice = choose_gpus(strategy.device, 1)
    (place,) = placement.start(
        strategy.device, choice, [0], lambda gpus: take_cores(strategy.cores, gpus, [0], 1, False)
    )
    from recsys.distribute.single import SingleCommunicator
    from recsys.training.gpu_check import prepare_gpu
    from recsys.training.job import Job

    with place.entered():
        prepare_gpu(settings.embedding.kind)
        peers = SingleCommunicator()
        job = Job(settings, data, folder, terminal, peers)
        job.restore()
        with deferred() as asked:
            peers.signalled = asked.is_set
            job.begin()
            mlflow.follow(folder.path)
            return job.run()


def check_model_module(target: str) -> None:
    package = target.replace(":", ".").partition(".")[0]
    if not package or importlib.util.find_spec(package) is None:
        raise RecsysError(f"model._target_: there is no module {package!r} in the current folder or on PYTHONPATH")


def _check_classes(settings: Settings, data: Splits) -> None:
    train, valid = data.datasets["train"], data.datasets["valid"]
    if (label := train.only_label()) is not None:
        raise RecsysError(f"the {train.rows:,} training rows have one class: every label is {label}")
    needs_auc = settings.trainer.monitor == "auc" or settings.trainer.target_auc
    if needs_auc and (label := valid.only_label()) is not None:
        raise RecsysError(
            f"the {valid.rows:,} validation rows have one class (every label is {label}), so their AUC is undefined; "
            "give other rows, or use trainer.monitor=logloss without trainer.target_auc"
        )
