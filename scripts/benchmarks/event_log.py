"""A generated log of events with its two side tables, whose clicks follow a known rule."""

from pathlib import Path

import numpy as np
import polars as pl

START_MS = 1_700_000_000_000
_CHUNK_ROWS = 1_000_000


def write_side_tables(folder: Path, users: int, items: int, categories: int) -> np.ndarray:
    """Returns each item's category."""
    random = np.random.default_rng(0)
    of_users = {
        "user_id": np.arange(users),
        "city": random.integers(300, size=users),
        "age": random.integers(18, 70, users),
    }
    of_items = {"item_id": np.arange(items), "category": random.integers(categories, size=items)}
    pl.DataFrame(of_users).write_csv(folder / "users.csv")
    pl.DataFrame(of_items | {"price": random.lognormal(size=items).round(2)}).write_csv(folder / "items.csv")
    return of_items["category"]


def keys(folder: Path, length: int) -> list[str]:
    """Returns the overrides that read it, with a history of items."""
    return [
        *("data=table", f"data.path={folder}/log", f"data.cache_dir={folder}/cache"),
        *("data.label=click", "data.time=time_ms"),
        *("data.split=time", "data.categorical=[user_id,item_id,city,category]", "data.dense=[age,price]"),
        *(f"+data.join.{name}s={{path:{folder}/{name}s.csv,key:{name}_id}}" for name in ("user", "item")),
        f"+data.histories.seen={{of:item_id,by:user_id,keep_last:{length}}}",
        "tracking.mlflow=false",
    ]


def write_large(folder: Path, rows: int, events_per_user: int = 100) -> None:
    """Writes a CSV file for each million events, in no order of time, with random clicks."""
    users, items, random = max(1, rows // events_per_user), max(1, rows // 200), np.random.default_rng(1)
    write_side_tables(folder, users, items, 500)
    (folder / "log").mkdir()
    for first in range(0, rows, _CHUNK_ROWS):
        count = min(_CHUNK_ROWS, rows - first)
        columns = {
            "time_ms": START_MS + random.integers(30 * 86_400_000, size=count),
            "user_id": random.integers(users, size=count),
            "item_id": (items * random.random(count) ** 2).astype(np.int64),
            "click": random.integers(2, size=count),
        }
        pl.DataFrame(columns).write_csv(folder / f"log/part-{first // _CHUNK_ROWS}.csv")


def write_planted(folder: Path, users: int, events: int, length: int) -> np.ndarray:
    """A click is likelier where the user's last `length` items hold this one's category. Returns the true logits."""
    random, categories = np.random.default_rng(1), write_side_tables(folder, users, 2000, 40)
    items = random.integers(len(categories), size=(events, users))
    holds = [(categories[items[max(0, at - length) : at]] == categories[items[at]]).any(axis=0) for at in range(events)]
    logits = np.where(holds, 1.5, -1.5).ravel()
    columns = {
        "time_ms": START_MS + 1000 * np.arange(items.size),
        "user_id": np.tile(np.arange(users), events),
        "item_id": items.ravel(),
        "click": (random.logistic(size=items.size) < logits).astype(np.int8),
    }
    (folder / "log").mkdir()
    pl.DataFrame(columns).write_csv(folder / "log/part-0.csv")
    return logits


def write_days(folder: Path, days: int, rows: int, users: int, base_logit: float = 0.0) -> list[Path]:
    """Writes a file for each day, whose clicks follow its user and item. A hundredth of the users is new each day."""
    items, most, random, paths = max(1, users // 10), users + days * users // 100, np.random.default_rng(1), []
    write_side_tables(folder, most, items, 500)
    of_users, of_items = random.normal(0, 0.7, most), random.normal(0, 0.7, items)
    (folder / "log").mkdir()
    for day in range(days):
        who = day * users // 100 + (users * (1 - random.random(rows) ** 2)).astype(np.int64).clip(max=users - 1)
        what = (items * random.random(rows) ** 2).astype(np.int64)
        columns = {
            "time_ms": START_MS + day * 86_400_000 + np.sort(random.integers(86_400_000, size=rows)),
            "user_id": who,
            "item_id": what,
            "click": (random.logistic(size=rows) < base_logit + of_users[who] + of_items[what]).astype(np.int8),
        }
        paths.append(folder / f"log/day-{day + 1}.csv")
        pl.DataFrame(columns).write_csv(paths[-1])
    return paths
