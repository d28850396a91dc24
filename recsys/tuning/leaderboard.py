"""The candidates by their validation figures, with a constant among them."""

from recsys.config.run import Settings
from recsys.config.tasks import metric_named
from recsys.evaluation.metrics import Metrics, format_metric, metric_at
from recsys.runs.opening import open_run_data
from recsys.tasks import task_of
from recsys.tasks.task import merit
from recsys.tracking.terminal import Terminal
from recsys.tuning.race import Trial
from recsys.tuning.record import Standing


def standings(trials: list[Trial], winner: Trial) -> list[Standing]:
    settings, found = winner.settings, []
    task, data = task_of(settings.tasks), open_run_data(settings, lambda _: None)
    train, valid = data.training_labels(), data.datasets["valid"].labelled(task.label_dtype)
    constant = task.measure_constant(task.constant(train.labels, train.weights), valid)
    for trial in trials:
        is_finished = trial.result["status"] == "finished"
        found.append(
            Standing(
                candidate=trial.candidate.title,
                numbers=trial.candidate.encoding,
                l2=trial.settings.embedding.l2,
                epochs=trial.epochs,
                valid=_shown(settings, trial.result["valid"]) if is_finished else {},
                seconds=trial.result["seconds"],
                folder=trial.path.name,
                won=trial is winner,
            )
        )
    monitor = settings.trainer.monitor

    def rank(standing: Standing) -> tuple[bool, float]:
        return (value := standing.valid.get(monitor)) is None, -merit(monitor, value or 0.0)

    return sorted([*found, Standing(candidate="constant", valid=_shown(settings, constant))], key=rank)


def _shown(settings: Settings, metrics: Metrics) -> dict[str, float | None]:
    paths = settings.trainer.monitor, *task_of(settings.tasks).main_metrics
    return {path: metric_at(metrics, path) for path in paths}


def show(leaderboard: list[Standing], terminal: Terminal) -> None:
    paths = [*dict.fromkeys(path for one in leaderboard for path in one.valid)]
    columns = {
        "on the validation rows": [f"{'*' if one.won else ' '} {one.candidate}" for one in leaderboard],
        "numbers": [one.numbers for one in leaderboard],
        "embedding.l2": [f"{one.l2:g}" if one.l2 else "" for one in leaderboard],
        "epochs": [str(one.epochs or "") for one in leaderboard],
        **{
            getattr(metric_named(path), "title", path): [
                format_metric(one.valid[path]) if one.valid else "diverged" for one in leaderboard
            ]
            for path in paths
        },
        "seconds": [f"{one.seconds:,.1f}" if one.seconds else "" for one in leaderboard],
    }
    columns = {title: cells for title, cells in columns.items() if any(cells)}
    terminal.say("")
    terminal.table([*columns], [*map(list, zip(*columns.values(), strict=True))])
