"""Labels that could teach or measure nothing are refused, before TensorFlow is imported."""

from collections.abc import Callable

from recsys.config.run import Settings
from recsys.config.tasks import METRICS, trained_apart
from recsys.data.dataset import Dataset
from recsys.data.splits import Splits
from recsys.errors import RecsysError, counted
from recsys.tasks.several import SeveralTasks


def check_labels(settings: Settings, data: Splits, say: Callable[[str], None]) -> None:
    train, valid = data.datasets["train"], data.datasets.get("valid")
    sampled = " (data.sample_rows is set)" * bool(settings.data.sample_rows)
    if valid is None:
        _check_needs_no_validation(settings)
    for place, name in enumerate(settings.tasks or [""]):
        kind = settings.tasks[name].kind if name else "binary"
        is_binary, of_task = kind == "binary", f" for tasks.{name}" * bool(name)
        if len(found := train.some_labels(place)) < 2:
            raise RecsysError(f"the {train.rows:,} training rows have {_describe(found, is_binary)}{of_task}{sampled}")
        if valid is None:
            continue
        for path in (settings.trainer.monitor, *settings.trainer.targets):
            metric = METRICS[kind].get(path.rpartition(".")[2])
            is_own = path.startswith(f"tasks.{name}.") or (is_binary and "." not in path)
            is_own |= path.startswith("trained.") and name in trained_apart(settings.tasks)
            if metric and is_own and len(found := valid.some_labels(place)) < 1 + metric.needs_variety:
                other = "another trainer.monitor" if name else "trainer.monitor=logloss"
                raise RecsysError(
                    f"the {valid.rows:,} validation rows{sampled} have {_describe(found, is_binary)}{of_task}, so "
                    f"their {metric.title} is undefined; give other rows, or use {other} without trainer.target_auc"
                )
    if any(task.given for task in settings.tasks.values()):
        _report_given(settings, train, say)


def _check_needs_no_validation(settings: Settings) -> None:
    remedies = {f"trainer.{key}": "null" for key in ("patience_evals", "target_auc") if getattr(settings.trainer, key)}
    remedies |= {
        key: "constant" for key in ("schedule", "embedding_schedule") if getattr(settings, key).kind == "plateau"
    }
    for key, value in remedies.items():
        raise RecsysError(f"{key} acts on validation rows, and data.valid_fraction=0 leaves none; set {key}={value}")


def _describe(labels: set[float], is_binary: bool) -> str:
    return f"one {'class' if is_binary else 'value'} (every label is {min(labels):g})" if labels else "no label"


def _report_given(settings: Settings, train: Dataset, say: Callable[[str], None]) -> None:
    tasks = SeveralTasks(settings.tasks)
    counts = [tasks.without_given(batch.labels) for batch in train.labelled_chunks()]
    for name in counts[0]:
        if count := sum(one[name] for one in counts):
            given = settings.tasks[name].given
            say(f"In {counted(count, 'training row')}, {name} is 1 although {given} is 0. Such a row keeps its 1")
