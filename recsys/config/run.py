"""The settings of a whole run, and the groups that have a single option."""

import functools
import operator
import re
from pathlib import PurePath
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, Tag, model_validator

from recsys.config import model as models
from recsys.config.data import ExpectedData, Synthetic
from recsys.config.dialect import LocalPath
from recsys.config.embedding import EmbeddingSettings
from recsys.config.features import Name
from recsys.config.optimizer import Adam, DenseOptimizerSettings, OptimizerSettings
from recsys.config.schedule import Constant, Cosine, Plateau, ScheduleSettings, WarmupPoly
from recsys.config.section import (
    Count,
    CountOrZero,
    NonNegative,
    OneOrMore,
    Positive,
    Section,
    Text,
    execution,
    mathematics,
)
from recsys.config.sources import NO_PATH, DataSettings, Table
from recsys.config.strategy import DEFAULT_WORKERS, Pipeline, StrategySettings
from recsys.config.tasks import MEANS, Tasks, metric_paths
from recsys.config.trainer import AnyTrainer, Lbfgs
from recsys.errors import counted, did_you_mean

_OF_ONE_COMMAND = "continue_from", "init_from", "run_dir", "rehearsal", "next_day", "experiment"


def _window(steps: tuple[int, ...]) -> tuple[int, ...]:
    if len(steps) != 2 or not 2 <= steps[0] <= steps[1]:
        raise ValueError(f"tracking.profile_steps is [first,last] from step 2 on, since 1 compiles; got {list(steps)}")
    return steps


def _override(text: object) -> str:
    if not (isinstance(text, str) and re.fullmatch(r"\+*[\w.]+=.*", text, re.DOTALL)):
        raise ValueError(f"next_day is a list of overrides, each KEY=VALUE; got {text!r}")
    if (key := text.lstrip("+").partition("=")[0]) in _OF_ONE_COMMAND:
        raise ValueError(f"next_day cannot set {key}; give it in that day's command")
    return text


class TrackingSettings(Section):
    mlflow: Annotated[bool, execution("Copy the run to MLflow.")] = True
    experiment: Annotated[Text, execution("The MLflow experiment.")] = "recsys"
    log_every_steps: Annotated[Count, execution("Steps between points of the training curve.")] = 50
    timeout_seconds: Annotated[NonNegative, execution("How long a finished run waits for MLflow.")] = 30.0
    profile_steps: Annotated[
        Annotated[tuple[Count, ...], OneOrMore, AfterValidator(_window)] | None,
        execution("[first,last]: mark these steps' phases for Nsight Systems, and print their times."),
    ] = None
    profile_trace: Annotated[bool, execution("Also write TensorFlow's trace of them to the run's folder.")] = False

    @model_validator(mode="after")
    def _trace_has_steps(self) -> Self:
        if self.profile_trace and not self.profile_steps:
            raise ValueError("tracking.profile_trace needs tracking.profile_steps=[FIRST,LAST]")
        return self


class Published(Section):
    """What a recipe's source reports on its test rows. `report` prints it beside our figures."""

    source: Annotated[Text | None, execution("Where the figures were published.")] = None
    auc: Annotated[Annotated[Positive, Field(le=1)] | None, execution("The published test AUC.")] = None
    logloss: Annotated[Positive | None, execution("The published test log loss.")] = None


def _model_option(value: Any) -> str:
    target = value.get("_target_") if isinstance(value, dict) else getattr(value, "target", None)
    return models.option_of(target) or "user"


if TYPE_CHECKING:
    _AnyModel = models.ModelSettings
else:
    _TAGGED = (Annotated[cls, Tag(name)] for name, cls in (models.MODELS | {"user": models.UserModel}).items())
    _AnyModel = Annotated[functools.reduce(operator.or_, _TAGGED), Discriminator(_model_option)]

_Folder = Annotated[Text, AfterValidator(lambda path: str(PurePath(path)))]
_BY_KIND = Discriminator("kind")


class Settings(Section):
    seed: Annotated[CountOrZero, mathematics("Fixes the initial weights, the order of rows and dropout.")]
    run_dir: Annotated[
        LocalPath | None, execution("The run's folder, which is resumed; null: a fresh one under outputs/.")
    ]
    init_from: Annotated[
        _Folder | None, mathematics("A run, a checkpoint or a SOK dump, to take the initial weights from.")
    ] = None
    continue_from: Annotated[
        _Folder | None, mathematics("A run to continue on new data. The other keys then start from its settings.")
    ] = None
    next_day: Annotated[
        Annotated[tuple[Annotated[str, BeforeValidator(_override)], ...], OneOrMore] | None,
        execution("Overrides for each later day that continues this run, such as `[trainer.epochs=1]`."),
    ] = None
    rehearsal: Annotated[
        Literal["auto", True, False],
        mathematics("Run small, on generated data; `auto`: when only `expected_data` is set."),
    ] = "auto"
    name: Annotated[Name | None, execution("What reports call the run; null: its experiment's name.")] = None
    published: Published = Published()
    expected_data: ExpectedData | None = None
    data: Annotated[DataSettings, _BY_KIND]
    tasks: Tasks = Field({})
    model: _AnyModel
    embedding: EmbeddingSettings
    optimizer: Annotated[DenseOptimizerSettings, _BY_KIND]
    embedding_optimizer: Annotated[OptimizerSettings, _BY_KIND]
    schedule: Annotated[ScheduleSettings, _BY_KIND]
    embedding_schedule: Annotated[ScheduleSettings, _BY_KIND]
    strategy: Annotated[StrategySettings, _BY_KIND]
    trainer: Annotated[AnyTrainer, _BY_KIND]
    tracking: TrackingSettings

    @model_validator(mode="before")
    @classmethod
    def _tables_follow(cls, values: dict[str, Any]) -> dict[str, Any]:
        """A group of the tables that names no kind is the dense one, with whatever it does set."""
        values = dict(values)
        for dense in ("optimizer", "schedule"):
            leader, own = values.get(dense), values.get(f"embedding_{dense}") or {}
            if isinstance(leader, dict) and isinstance(own, dict) and "kind" not in own:
                lazy = {"kind": "lazy_adam"} if leader.get("kind") == "adam" else {}
                own = {key: value for key, value in own.items() if (key, value) != ("lr", None)}
                values[f"embedding_{dense}"] = leader | lazy | own
        return values

    @model_validator(mode="before")
    @classmethod
    def _monitor_what_is_trained(cls, values: dict[str, Any]) -> dict[str, Any]:
        """A mean leaves out tasks of weight 0. With no binary task left, `auc` gives way to a regression's RMSE."""
        tasks, trainer = values.get("tasks"), values.get("trainer")
        if not (
            isinstance(tasks, dict)
            and isinstance(trainer, dict)
            and all(isinstance(one, dict) for one in tasks.values())
        ):
            return values
        trained = [name for name, own in tasks.items() if own.get("weight") != 0]
        binary, monitor = (
            {name for name, own in tasks.items() if own.get("kind") != "regression"},
            trainer.get("monitor", "auc"),
        )
        if binary & set(trained) and binary - set(trained) and monitor in MEANS:
            return values | {"trainer": trainer | {"monitor": f"trained.{monitor}"}}
        if trained and not binary & set(trained) and monitor == "auc":
            return values | {"trainer": trainer | {"monitor": f"tasks.{trained[0]}.rmse"}}
        return values

    @model_validator(mode="after")
    def _groups_agree(self) -> Self:
        if self.lacks_data and (self.expected_data is None or self.rehearsal is False):
            raise ValueError(NO_PATH)
        if not isinstance(self.data, Synthetic) and self.data.has_raw_keys and not self.embedding.hash_tables:
            raise ValueError("the encoding `raw` needs embedding.hash_tables=true, which embedding=sok offers")
        if self.continue_from and (self.init_from or self.rehearsal is True):
            raise ValueError(f"continue_from does not work with {'init_from' if self.init_from else 'rehearsal=true'}")
        if self.model.start_at_base_rate and getattr(self.data, "offset", None):
            raise ValueError("model.start_at_base_rate does not work with data.offset, which says where a logit starts")
        self._check_labels()
        self._check_metrics()
        if isinstance(self.strategy, Pipeline):
            self._check_stages(self.strategy)
        if isinstance(self.trainer, Lbfgs):
            return self._suits_lbfgs()
        if self.embedding.l2 and not isinstance(self.embedding_optimizer, Adam):
            raise ValueError("embedding.l2 covers whole tables at every step, so it needs embedding_optimizer=adam")
        for name, member in self.model.ensemble_with.items():
            if member.l2_scale != 1 and not self.embedding.l2:
                raise ValueError(f"model.ensemble_with.{name}.l2_scale multiplies embedding.l2, which is 0")
        if self.trainer.eval_every_steps == 0 and (self.trainer.patience_evals or self.trainer.target_auc):
            raise ValueError("trainer.patience_evals and trainer.target_auc cannot act with trainer.eval_every_steps=0")
        if self.trainer.xla and self.strategy.workers != 1 and (what := self.model.reads_whole_batch()):
            raise ValueError(f"trainer.xla cannot compile the all-reduce of {what} on several workers")
        self._check_schedule("schedule", self.schedule, self.optimizer.lr)
        self._check_schedule("embedding_schedule", self.embedding_schedule, self.embedding_optimizer.lr)
        return self

    def _check_labels(self) -> None:
        data, tasks = self.data, self.tasks
        if not tasks:
            if isinstance(data, Table) and data.path and data.label is None:
                raise ValueError("data.label is not set; add data.label=NAME, the column to predict, or give `tasks`")
            if isinstance(data, Synthetic) and "task_correlation" in data.model_dump(exclude_defaults=True):
                raise ValueError("data.task_correlation needs `tasks`")
            return
        if not isinstance(data, Table | Synthetic):
            raise ValueError(f"tasks needs data=table or data=synthetic; data={data.kind} has one label")
        if data.negative_rate < 1 and all(task.kind != "binary" for task in tasks.values()):
            raise ValueError("data.negative_rate needs a binary task, to tell which rows are negative")
        if not (is_one_binary := [task.kind for task in tasks.values()] == ["binary"]):
            for key, group in (("strategy=pipeline", self.strategy), ("trainer=lbfgs", self.trainer)):
                if isinstance(group, Pipeline | Lbfgs):
                    raise ValueError(f"{key} works with one binary task, not with several tasks or a regression")
        if isinstance(data, Synthetic):
            return
        labels = {task.label.casefold(): name for name, task in tasks.items()}
        if data.label and data.label.casefold() not in labels:
            raise ValueError(f"data.label={data.label} is no task's label; add a task for it, or set data.label=null")
        if data.positive_label:
            raise ValueError("with tasks, data.positive_label is each task's own: tasks.NAME.positive_label")
        if data.offset and not is_one_binary:
            raise ValueError(
                "data.offset is added to one logit, so it does not work with several tasks or a regression"
            )
        features = *data.dense, *(data.categorical or ()), *data.vectors, *data.features
        for column in (*features, data.weight, data.offset, data.group):
            if name := labels.get((column or "").casefold()):
                raise ValueError(f"the column {column} is the label of tasks.{name}, so it cannot have another role")

    def _check_metrics(self) -> None:
        paths, monitor = metric_paths(self.tasks), self.trainer.monitor
        if monitor not in paths:
            if f"tasks.{monitor}" in paths:
                raise ValueError(f"trainer.monitor: there is no metric {monitor}; did you mean tasks.{monitor}?")
            if (name := "".join(monitor.split(".")[1:2])) and name not in self.tasks:
                raise ValueError(f"trainer.monitor: there is no task {name}" + did_you_mean(name, self.tasks))
            own = [path for path in paths if path.startswith(f"tasks.{name}.")] or paths
            raise ValueError(f"trainer.monitor: there is no metric {monitor}; choose from {', '.join(own)}")
        if monitor.endswith("gauc") and not getattr(self.data, "group", None):
            raise ValueError(f"trainer.monitor={monitor} needs data.group, the column of the groups")
        if self.trainer.targets and "auc" not in paths:
            raise ValueError("trainer.target_auc needs a binary task")

    def _check_stages(self, strategy: Pipeline) -> None:
        """Checks what the settings alone can tell. The stages check again once the model is built."""
        if self.trainer.xla or isinstance(self.trainer, Lbfgs):
            raise ValueError(f"strategy=pipeline does not work with trainer{'.xla' if self.trainer.xla else '=lbfgs'}")
        if self.model.ensemble_with:
            raise ValueError("strategy=pipeline does not work with model.ensemble_with")
        stages, most = strategy.workers or DEFAULT_WORKERS, self.model.most_layers()
        if most and stages > most:
            name, layers = self.model.target.rpartition(".")[2], counted(most, "layer")
            raise ValueError(f"strategy=pipeline has {stages} stages, but {name} has at most {layers}")
        is_shipped = models.option_of(self.model.target) is not None
        if is_shipped and strategy.micro_batches > 1 and (what := self.model.reads_whole_batch()):
            raise ValueError(f"{what} needs the whole batch at once; set strategy.micro_batches=1")

    def _suits_lbfgs(self) -> Self:
        if models.option_of(self.model.target) != "logistic":
            raise ValueError("trainer=lbfgs needs model=logistic, whose loss is convex")
        others = {
            "continue_from": self.continue_from,  # its optimum would be that of the new rows alone
            "data.unseen_rate": getattr(self.data, "unseen_rate", 0),
            "model.ensemble_with": self.model.ensemble_with,
            "model.start_at_base_rate": self.model.start_at_base_rate,
            "embedding.hash_tables": self.embedding.hash_tables,
            "embedding.frozen": self.embedding.frozen,
            "embedding.dtype=bfloat16": self.embedding.dtype != "float32",
            "strategy.compress_gradients": getattr(self.strategy, "compress_gradients", False),
            "tracking.profile_steps": self.tracking.profile_steps,
        }
        if key := next(filter(others.get, others), None):
            raise ValueError(f"trainer=lbfgs does not work with {key}")
        return self

    def _check_schedule(self, key: str, schedule: ScheduleSettings, peak: float) -> None:
        if not isinstance(schedule, Constant) and schedule.min_lr > peak:
            raise ValueError(f"{key}.min_lr ({schedule.min_lr}) is above its optimizer's lr ({peak})")
        if isinstance(schedule, Plateau) and self.trainer.eval_every_steps == 0:
            raise ValueError(f"{key}=plateau cannot act with trainer.eval_every_steps=0")
        if isinstance(schedule, WarmupPoly | Cosine):
            start = schedule.decay_start_step
            if start is not None and start < schedule.warmup_steps:
                raise ValueError(f"{key}.decay_start_step ({start}) is inside the {schedule.warmup_steps} of warm-up")

    @property
    def fused_ops(self) -> bool:
        return self.embedding.kind == "sok" if self.trainer.fused_ops is None else self.trainer.fused_ops

    @property
    def lacks_data(self) -> bool:
        return not isinstance(self.data, Synthetic) and self.data.path is None

    def replace(self, **changes: Any) -> "Settings":
        """Returns checked settings with these changes. A dict changes some keys of a group."""
        values = self.as_dict()
        changed = {key: values[key] | new if isinstance(new, dict) else new for key, new in changes.items()}
        return self.model_validate(values | changed)

    def as_dict(self) -> dict[str, Any]:
        """Returns plain values that `parse_settings` turns back into these settings."""
        return self.model_dump(mode="json", by_alias=True)
