"""A run on several ranks: the launcher's side, and as `python -m recsys.training.workers FOLDER` each worker's."""

import functools
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from recsys.config.parse import parse_settings
from recsys.config.run import Settings
from recsys.distribute.cluster import Cluster
from recsys.distribute.launcher import launch
from recsys.distribute.rank import serve
from recsys.errors import RecsysError
from recsys.files import write_whole
from recsys.runs.ending import close_unfinished
from recsys.runs.folder import RunFolder
from recsys.runs.opening import open_run_data
from recsys.runtime.signals import Interrupted
from recsys.tracking import run_files
from recsys.tracking.mlflow_link import MlflowLink
from recsys.tracking.terminal import Terminal
from recsys.training.agreement import check_agreement

if TYPE_CHECKING:
    from recsys.distribute.communicator import Communicator

# Empty files: training has begun; it was ended by a signal; the chief may draw a progress bar.
_STARTED, _INTERRUPTED, _LIVE = "started", "interrupted", "live"


def run_workers(settings: Settings, cluster: Cluster, folder: RunFolder, mlflow: MlflowLink) -> dict[str, Any]:
    assert settings.strategy.kind != "single"
    with tempfile.TemporaryDirectory(prefix="recsys-") as name:
        handover = Path(name)
        values = settings.as_dict() | {"run_dir": str(folder.path)}
        write_whole(handover / run_files.CONFIG, yaml.safe_dump(values, sort_keys=False))
        if sys.stdout.isatty() and not cluster.source:  # mpirun makes a terminal of any output
            (handover / _LIVE).touch()

        def started() -> bool:
            if (found := (handover / _STARTED).exists()) and cluster.rank == 0:
                mlflow.follow(folder.path)
            return found

        def created() -> bool:
            return started() and cluster.rank == 0

        try:
            launch([sys.executable, "-m", __spec__.name, name], settings.strategy, cluster, started)
            if (handover / _INTERRUPTED).exists():
                raise Interrupted
        except KeyboardInterrupt:
            if created():
                close_unfinished(folder, "interrupted", "signal")
            raise
        except RecsysError as error:
            if created():
                close_unfinished(folder, "failed", "error", str(error))
            raise
        return folder.read_result() if created() else {}


def train_rank(handover: Path, peers: "Communicator") -> None:
    from recsys.training.job import Job

    settings = parse_settings(yaml.safe_load((handover / run_files.CONFIG).read_bytes()))
    data = open_run_data(settings, lambda _: None)
    check_agreement(settings, data, peers)
    own = RunFolder(settings.run_dir)
    chief_path = peers.share(str(own.path.resolve()))[0]
    folder = own if peers.rank == 0 else RunFolder(chief_path)
    job = Job(settings, data, folder, Terminal(peers.rank > 0, (handover / _LIVE).exists()), peers)
    job.begin((handover / _STARTED).touch)
    try:
        job.run()
    except Interrupted:
        (handover / _INTERRUPTED).touch()


if __name__ == "__main__":
    serve(functools.partial(train_rank, Path(sys.argv[1])))
