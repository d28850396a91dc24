"""All that follows from a label: how it is read, the loss, the score and the metrics. One file for each kind."""

from collections.abc import Mapping

from recsys.config.tasks import TaskSettings
from recsys.tasks.binary import BINARY as BINARY
from recsys.tasks.several import SeveralTasks
from recsys.tasks.task import Task


def task_of(tasks: Mapping[str, TaskSettings]) -> Task:
    return SeveralTasks(tasks) if tasks else BINARY
