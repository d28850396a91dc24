"""The `train` command. Whatever can be checked without TensorFlow is checked before its slow import."""

import importlib.util
from typing import Any

from recsys.config.run import Settings
from recsys.data.sources import open_data
from recsys.data.splits import Splits
from recsys.errors import RecsysError
from recsys.machine import start_tensorflow
from recsys.tracking.mlflow_link import MlflowLink
from recsys.tracking.terminal import Terminal
from recsys.training.run_folder import RunFolder


def train(settings: Settings) -> dict[str, Any]:
    """Returns what result.json holds."""
    terminal = Terminal()
    folder = RunFolder(settings.run_dir)
    _check_model_module(settings.model.target)
    data = open_data(settings.data, terminal.say)
    _check_classes(settings, data)
    with MlflowLink(settings.tracking, terminal.say) as mlflow:
        start_tensorflow()
        from recsys.training.job import Job

        job = Job(settings, data, folder, terminal)
        folder.create(settings, data)
        mlflow.follow(folder.path)
        return job.run()


def _check_model_module(target: str) -> None:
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
