"""The `train` command. What can be checked without TensorFlow is checked before its slow import."""

import contextlib
from typing import Any

from recsys.config.run import Settings
from recsys.distribute.cluster import find_cluster, ignored_cluster
from recsys.distribute.launcher import check_engine
from recsys.runs.folder import RunFolder
from recsys.runs.origin import check_model_source
from recsys.runs.settling import settled
from recsys.runtime.gpus import choose_gpus
from recsys.runtime.memory import reset_peak_memory
from recsys.tracking.terminal import Terminal
from recsys.training import rehearsal
from recsys.training.launch import check_model_module, run_in


def train(settings: Settings, terminal: Terminal | None = None) -> dict[str, Any]:
    """Returns what result.json holds. On a cluster, the commands of the other ranks return nothing."""
    reset_peak_memory()
    cluster = None
    if settings.strategy.kind != "single":
        cluster = find_cluster(settings.strategy)
        check_engine(settings.strategy, cluster)
        settings = settings.replace(strategy={"workers": cluster.size})
    chief = cluster is None or cluster.rank == 0
    terminal = terminal or Terminal(quiet=not chief)
    if not (cluster and cluster.source) and (variable := ignored_cluster()):
        terminal.say(f"warning: {variable} describes a cluster, but this run stays out of it; see `strategy`")
    folder = RunFolder(settings.run_dir)
    if folder.has_run:
        check_model_source(folder, settings, terminal.say)
    check_model_module(settings.model.target)
    settings, notice = rehearsal.resolve(settings, terminal.say)
    settings = settled(settings, terminal.say)
    ranks = cluster.place_on_host(cluster.rank)[1] if cluster else 1
    choose_gpus(settings.strategy.device, ranks, bool(cluster and cluster.source))  # too few fail here, at once
    with folder.claimed() if chief else contextlib.nullcontext():
        if notice:
            terminal.say(notice)
        result = run_in(folder, settings, cluster, terminal)
    if notice:
        terminal.say(notice)
    return result if chief else {}
