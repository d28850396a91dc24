"""Made-up days, and runs on them."""

from pathlib import Path

from recsys.commands.train import train as train_run
from recsys.composition import compose
from tests.toys import as_text, click_table

FIRST = [
    *("data=table", "data.label=click", "data.categorical=[user,tags]", "data.dense=[price]", "tracking.mlflow=false"),
    *(
        "+data.features.tags.separator='|'",
        "model.embedding_dim=4",
        "model.top_hidden=[8]",
    ),
    *("trainer.global_batch_size=50", "optimizer.lr=0.02"),
]
ALL_ROWS = ["data.valid_fraction=0", "data.test_fraction=0"]


def write_day(day, rows=200):
    """Each day has some users of its own."""
    header, *table = click_table(rows, day)
    for row in table[::7]:
        row[2] = row[2] and f"{row[2]} of day {day}"
    Path(path := f"2024-01-{day:02d}.csv").write_text(as_text([header, *table], ","))
    return path


def first(*overrides, run_dir="day1"):
    return train_run(compose([*FIRST, f"data.path={write_day(1)}", f"run_dir={run_dir}", *overrides]))


def continued(day, *overrides):
    path = f"2024-01-{day:02d}.csv"
    keys = [f"continue_from=day{day - 1}", f"data.path={path if Path(path).exists() else write_day(day)}"]
    return train_run(compose([*keys, f"run_dir=day{day}", *overrides]))
