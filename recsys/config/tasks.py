"""Settings of `tasks`, and the metrics that a run can be stopped and ranked by."""

import re
from collections.abc import Mapping
from typing import Annotated, Literal, NamedTuple

from pydantic import AfterValidator

from recsys.config.features import Name
from recsys.config.section import NonNegative, Positive, Section, mathematics
from recsys.errors import did_you_mean

MAX_TASKS = 256


class TaskSettings(Section):
    """One thing to predict. Without any, `data.label` is the one binary task."""

    label: Annotated[Name, mathematics("The column to predict. A row in which it is empty is left out of this task.")]
    kind: Annotated[Literal["binary", "regression"], mathematics("A probability, or a number.")] = "binary"
    weight: Annotated[NonNegative, mathematics("Its loss counts this many times; 0: it is only measured.")] = 1.0
    at_least: Annotated[float | None, mathematics("Binary: the label is 1 where the column reaches this.")] = None
    positive_label: Annotated[Name | None, mathematics("Binary: the word for 1, if it is not a usual one.")] = None
    given: Annotated[Name | None, mathematics("Binary: the task that comes first, as in ESMM.")] = None
    transform: Annotated[Literal["none", "log1p"], mathematics("Regression: what is done to the label.")] = "none"
    loss: Annotated[Literal["squared", "huber"], mathematics("Regression: the loss.")] = "squared"
    huber_delta: Annotated[Positive, mathematics("Where `huber` turns linear, in the label's deviations.")] = 1.0


class Metric(NamedTuple):
    title: str
    higher_is_better: bool
    needs_variety: bool = False  # it is undefined where all labels are the same


METRICS = {
    "binary": {
        "auc": Metric("AUC", True, needs_variety=True),
        "logloss": Metric("log loss", False),
        "gauc": Metric("GAUC", True, needs_variety=True),
        "pr_auc": Metric("PR-AUC", True, needs_variety=True),
        "thresholded_auc": Metric("thresholded AUC", True, needs_variety=True),
        "normalized_entropy": Metric("normalised entropy", False, needs_variety=True),
        "accuracy": Metric("accuracy", True),
    },
    "regression": {"rmse": Metric("RMSE", False), "mae": Metric("MAE", False)},
}
MetricPath = Literal["auc", "logloss"] | str  # or any other of `metric_paths`
MEANS = "auc", "logloss"  # over the binary tasks
_OF_KIND = {"binary": ("at_least", "positive_label", "given"), "regression": ("transform", "loss", "huber_delta")}


def metric_named(path: str) -> Metric | None:
    """Returns the metric at a path such as auc or tasks.like.auc, whatever the tasks."""
    if not (found := re.fullmatch(r"(?:tasks\.([\w-]+)\.|trained\.)?(\w+)", path)):
        return None
    metric = (METRICS["binary"] | (METRICS["regression"] if found[1] else {})).get(found[2])
    if metric and path.startswith("trained."):
        return metric._replace(title=f"trained tasks' {metric.title}")
    return metric._replace(title=f"{found[1]} {metric.title}") if metric and found[1] else metric


def metric_paths(tasks: Mapping[str, TaskSettings]) -> list[str]:
    if not tasks:
        return list(METRICS["binary"])
    means = MEANS if any(task.kind == "binary" for task in tasks.values()) else ()
    trained = [f"trained.{mean}" for mean in MEANS if trained_apart(tasks)]
    return [
        *means,
        *trained,
        *(f"tasks.{name}.{metric}" for name, task in tasks.items() for metric in METRICS[task.kind]),
    ]


def trained_apart(tasks: Mapping[str, TaskSettings]) -> list[str]:
    """Returns the binary tasks that have a weight, if there are others too. They then get means of their own."""
    weights = {name: task.weight for name, task in tasks.items() if task.kind == "binary"}
    return [] if all(weights.values()) else [name for name, weight in weights.items() if weight]


def given_chain(tasks: Mapping[str, TaskSettings], name: str) -> list[str]:
    """Returns the task, the one that it is given, and so on."""
    chain = [name]
    while (given := tasks[chain[-1]].given) is not None:
        if given not in tasks:
            raise ValueError(
                f"tasks.{chain[-1]}.given: there is no task {given}" + did_you_mean(given, tasks.keys() - {chain[-1]})
            )
        if given in chain:
            raise ValueError(f"tasks.{name}.given leads in a cycle: {' given '.join([*chain, given])}")
        if tasks[given].kind != "binary":
            raise ValueError(f"tasks.{chain[-1]}.given must name a binary task, and {given} is a regression")
        chain.append(given)
    return chain


def idle_tasks(tasks: Mapping[str, TaskSettings]) -> tuple[str, ...]:
    """Returns the tasks whose logit no loss depends on."""
    trained = {one for name, task in tasks.items() if task.weight for one in given_chain(tasks, name)}
    return tuple(name for name in tasks if name not in trained)


def _fit_together(tasks: dict[str, TaskSettings]) -> dict[str, TaskSettings]:
    if len(tasks) > MAX_TASKS:
        raise ValueError(f"there are {len(tasks):,} tasks, past the limit of {MAX_TASKS}")
    for name, task in tasks.items():
        if not re.fullmatch(r"[\w-]{1,64}", name, re.ASCII):
            raise ValueError(f"a task's name is up to 64 ASCII letters, digits, _ and -, got {name!r}")
        given = task.model_dump(exclude_defaults=True)
        for kind, keys in _OF_KIND.items():
            if kind != task.kind and (foreign := [key for key in keys if key in given]):
                raise ValueError(f"tasks.{name}.{foreign[0]} needs tasks.{name}.kind={kind}")
        if "huber_delta" in given and task.loss != "huber":
            raise ValueError(f"tasks.{name}.huber_delta needs tasks.{name}.loss=huber")
        if {"at_least", "positive_label"} <= given.keys():
            raise ValueError(f"tasks.{name} takes only one of at_least and positive_label")
    if tasks and len(idle_tasks(tasks)) == len(tasks):
        raise ValueError("every task has the weight 0, so nothing would be trained")
    for name in tasks:
        given_chain(tasks, name)
    return tasks


Tasks = Annotated[dict[Name, TaskSettings], AfterValidator(_fit_together)]
